# A container on a network of its own, which serves a page that follows a variable. It needs Docker or Podman.
#
#   steppe var put nomad/jobs/container greeting=Hello
#   steppe job run examples/container.nomad.hcl
#   steppe service info container

variable "image" {
  default = "docker.io/library/busybox:1.37"
}

job "container" {
  group "web" {
    network {
      mode = "bridge"
      port "http" { to = 80 }
    }

    service {
      name     = "container"
      provider = "nomad"
      port     = "http"
    }

    task "serve" {
      driver      = "docker"
      kill_signal = "SIGKILL" # this server has nothing to save

      config {
        image = var.image
        args  = ["httpd", "-f", "-h", "/local"]
      }

      template {
        data        = "{{ with nomadVar `nomad/jobs/container` }}{{ .greeting }}{{ end }} from a container\n"
        destination = "local/index.html"
        change_mode = "noop"
      }

      resources {
        memory = 32
      }
    }
  }
}
