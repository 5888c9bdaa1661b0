# Every kind of block once, with all of its arguments. The values mean nothing.
job "every-argument" {
  region      = "region"
  namespace   = "namespace"
  id          = "id"
  name        = "name"
  type        = "type"
  priority    = 7
  all_at_once = true
  datacenters = ["9"]
  node_pool   = "node_pool"
  constraint {
    attribute         = "attribute"
    value             = "value"
    operator          = "operator"
    version           = "version"
    semver            = "semver"
    regexp            = "regexp"
    set_contains      = "set_contains"
    set_contains_any  = "set_contains_any"
    set_contains_all  = "set_contains_all"
    is_set            = "is_set"
    is_not_set        = "is_not_set"
    distinct_property = "distinct_property"
    distinct_hosts    = true
  }
  affinity {
    attribute        = "attribute"
    value            = "value"
    operator         = "operator"
    weight           = 27
    version          = "version"
    semver           = "semver"
    regexp           = "regexp"
    set_contains_any = "set_contains_any"
    set_contains_all = "set_contains_all"
    set_contains     = "set_contains"
  }
  group "group" {
    count                        = 34
    shutdown_delay               = "35s"
    stop_after_client_disconnect = "36s"
    max_client_disconnect        = "37s"
    prevent_reschedule_on_lost   = true
    task "task" {
      driver         = "driver"
      user           = "user"
      kill_timeout   = "41s"
      leader         = true
      shutdown_delay = "43s"
      kill_signal    = "kill_signal"
      kind           = "kind"
      lifecycle {
        hook    = "hook"
        sidecar = true
      }
      config { a = "b" }
      env { a = "b" }
      service {
        name                = "name"
        tags                = ["49"]
        canary_tags         = ["50"]
        enable_tag_override = true
        port                = "port"
        address_mode        = "address_mode"
        address             = "address"
        task                = "task"
        on_update           = "on_update"
        provider            = "provider"
        cluster             = "cluster"
        kind                = "kind"
        check {
          name                     = "name"
          type                     = "type"
          command                  = "command"
          args                     = ["63"]
          path                     = "path"
          protocol                 = "protocol"
          port                     = "port"
          expose                   = true
          address_mode             = "address_mode"
          advertise                = "advertise"
          interval                 = "70s"
          timeout                  = "71s"
          initial_status           = "initial_status"
          notes                    = "notes"
          tls_server_name          = "tls_server_name"
          tls_skip_verify          = true
          method                   = "method"
          grpc_service             = "grpc_service"
          grpc_use_tls             = true
          task                     = "task"
          success_before_passing   = 80
          failures_before_critical = 81
          failures_before_warning  = 82
          body                     = "body"
          on_update                = "on_update"
          header { a = ["b"] }
          check_restart {
            limit           = 85
            grace           = "86s"
            ignore_warnings = true
          }
        }
        connect {
          native = true
          gateway {
            proxy {
              connect_timeout                     = "89s"
              envoy_gateway_bind_tagged_addresses = true
              envoy_gateway_no_default_bind       = true
              envoy_dns_discovery_type            = "envoy_dns_discovery_type"
              envoy_gateway_bind_addresses "envoy_gateway_bind_addresses" {
                address = "address"
                port    = 94
              }
              config { a = "b" }
            }
            ingress {
              tls {
                enabled         = true
                tls_min_version = "tls_min_version"
                tls_max_version = "tls_max_version"
                cipher_suites   = ["98"]
                sds {
                  cluster_name  = "cluster_name"
                  cert_resource = "cert_resource"
                }
              }
              listener {
                port     = 101
                protocol = "protocol"
                service {
                  name                    = "name"
                  hosts                   = ["104"]
                  max_connections         = 105
                  max_pending_requests    = 106
                  max_concurrent_requests = 107
                  request_headers {
                    remove = ["108"]
                    add { a = "b" }
                    set { a = "b" }
                  }
                }
              }
            }
            terminating {
              service {
                name      = "name"
                ca_file   = "ca_file"
                cert_file = "cert_file"
                key_file  = "key_file"
                sni       = "sni"
              }
            }
            mesh {}
          }
          sidecar_service {
            tags                      = ["114"]
            port                      = "port"
            disable_default_tcp_check = true
            proxy {
              local_service_address = "local_service_address"
              local_service_port    = 118
              expose {
                path {
                  path            = "path"
                  protocol        = "protocol"
                  local_path_port = 1
                  listener_port   = "listener_port"
                }
              }
              upstreams {
                destination_name       = "destination_name"
                destination_namespace  = "destination_namespace"
                destination_peer       = "destination_peer"
                destination_partition  = "destination_partition"
                destination_type       = "destination_type"
                local_bind_port        = 8
                datacenter             = "datacenter"
                local_bind_address     = "local_bind_address"
                local_bind_socket_path = "local_bind_socket_path"
                local_bind_socket_mode = "local_bind_socket_mode"
                mesh_gateway {
                  mode = "mode"
                }
                config { a = "b" }
              }
              transparent_proxy {
                uid                    = "uid"
                outbound_port          = 15
                exclude_inbound_ports  = ["16"]
                exclude_outbound_ports = ["17"]
                exclude_outbound_cidrs = ["18"]
                exclude_uids           = ["19"]
                no_dns                 = true
              }
              config { a = "b" }
            }
            meta { a = "b" }
          }
          sidecar_task {
            name           = "name"
            driver         = "driver"
            user           = "user"
            kill_timeout   = "24s"
            shutdown_delay = "25s"
            kill_signal    = "kill_signal"
            config { a = "b" }
            env { a = "b" }
            resources {
              cpu        = 27
              cores      = 28
              memory     = 29
              memory_max = 30
              disk       = 31
              secrets    = 32
              iops       = 33
              network {
                mode     = "mode"
                device   = "device"
                cidr     = "cidr"
                ip       = "ip"
                hostname = "hostname"
                mbits    = 39
                dns {
                  servers  = ["40"]
                  searches = ["41"]
                  options  = ["42"]
                }
                reserved_ports "reserved_ports" {
                  static           = 43
                  to               = 44
                  host_network     = "host_network"
                  ignore_collision = true
                }
                cni {
                  args = { a = "b" }
                }
              }
              device "device" {
                count = 48
              }
              numa {
                affinity = "affinity"
                devices  = ["50"]
              }
            }
            meta { a = "b" }
            logs {
              max_files     = 51
              max_file_size = 52
              enabled       = true
              disabled      = true
            }
            volume_mount {
              volume           = "volume"
              destination      = "destination"
              read_only        = true
              propagation_mode = "propagation_mode"
              selinux_label    = "selinux_label"
            }
            identity {
              name          = "name"
              aud           = ["61"]
              change_mode   = "change_mode"
              change_signal = "change_signal"
              env           = true
              file          = true
              filepath      = "filepath"
              service_name  = "service_name"
              ttl           = "68s"
            }
          }
        }
        meta { a = "b" }
        canary_meta { a = "b" }
        tagged_addresses { a = "b" }
        weights {
          passing = 69
          warning = 70
        }
      }
      restart {
        interval         = "71s"
        attempts         = 72
        delay            = "73s"
        mode             = "mode"
        render_templates = true
      }
      meta { a = "b" }
      artifact {
        source      = "source"
        mode        = "mode"
        insecure    = true
        destination = "destination"
        chown       = true
        options { a = "b" }
        headers { a = "b" }
      }
      vault {
        policies               = ["81"]
        role                   = "role"
        namespace              = "namespace"
        cluster                = "cluster"
        env                    = true
        disable_file           = true
        change_mode            = "change_mode"
        change_signal          = "change_signal"
        allow_token_expiration = true
      }
      consul {
        namespace = "namespace"
        cluster   = "cluster"
        partition = "partition"
      }
      template {
        source               = "source"
        destination          = "destination"
        data                 = "data"
        change_mode          = "change_mode"
        change_signal        = "change_signal"
        once                 = true
        splay                = "99s"
        perms                = "perms"
        uid                  = 101
        gid                  = 102
        left_delimiter       = "left_delimiter"
        right_delimiter      = "right_delimiter"
        env                  = true
        vault_grace          = "106s"
        error_on_missing_key = true
        change_script {
          command       = "command"
          args          = ["109"]
          timeout       = "110s"
          fail_on_error = true
        }
        wait {
          min = "112s"
          max = "113s"
        }
      }
      dispatch_payload {
        file = "file"
      }
      csi_plugin {
        id                     = "id"
        type                   = "type"
        mount_dir              = "mount_dir"
        stage_publish_base_dir = "stage_publish_base_dir"
        health_timeout         = "119s"
      }
      scaling "cpu" {
        min     = 120
        max     = 1
        enabled = true
        policy { a = "b" }
      }
      secret "secret" {
        provider = "provider"
        path     = "path"
        config { a = "b" }
        env { a = "b" }
      }
      action "action" {
        command = "command"
        args    = ["6"]
      }
      schedule {
        cron {
          start    = "start"
          end      = "end"
          timezone = "timezone"
        }
      }
    }
    spread {
      attribute = "attribute"
      weight    = 11
      target "target" {
        percent = 12
      }
    }
    volume "volume" {
      type            = "type"
      source          = "source"
      read_only       = true
      sticky          = true
      access_mode     = "access_mode"
      attachment_mode = "attachment_mode"
      per_alloc       = true
      mount_options {
        fs_type     = "fs_type"
        mount_flags = ["21"]
      }
    }
    disconnect {
      lost_after           = "22s"
      stop_on_client_after = "23s"
      replace              = true
      reconcile            = "reconcile"
    }
    reschedule {
      attempts       = 26
      interval       = "27s"
      delay          = "28s"
      delay_function = "delay_function"
      max_delay      = "30s"
      unlimited      = true
    }
    ephemeral_disk {
      sticky  = true
      migrate = true
      size    = 34
    }
    update {
      stagger           = "35s"
      max_parallel      = 36
      health_check      = "health_check"
      min_healthy_time  = "38s"
      healthy_deadline  = "39s"
      progress_deadline = "40s"
      canary            = 41
      auto_revert       = true
      auto_promote      = true
    }
    migrate {
      max_parallel     = 44
      health_check     = "health_check"
      min_healthy_time = "46s"
      healthy_deadline = "47s"
    }
    meta { a = "b" }
    scaling {
      min     = 48
      max     = 49
      enabled = true
      policy { a = "b" }
    }
  }
  multiregion {
    strategy {
      max_parallel = 51
      on_failure   = "on_failure"
    }
    region "region" {
      count       = 53
      datacenters = ["54"]
      node_pool   = "node_pool"
      meta { a = "b" }
    }
  }
  periodic {
    enabled          = true
    cron             = "cron"
    crons            = ["58"]
    prohibit_overlap = true
    time_zone        = "time_zone"
  }
  parameterized {
    payload       = "payload"
    meta_required = ["62"]
    meta_optional = ["63"]
  }
  meta { a = "b" }
  ui {
    description = "description"
    link {
      label = "label"
      url   = "url"
    }
  }
}
