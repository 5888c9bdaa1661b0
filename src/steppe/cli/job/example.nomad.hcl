# A small web server. Submit it with `steppe job run`, and find it with `steppe service info example`.
job "example" {
  # A service is kept running. A "batch" job runs until it has finished.
  type = "service"

  # The tasks of a group are placed together on one node, as an allocation.
  group "web" {
    count = 1

    # Each allocation is given a free port, which its tasks find in NOMAD_PORT_http.
    network {
      port "http" {}
    }

    service {
      name     = "example"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "2s"
        timeout  = "1s"
      }
    }

    # A new version replaces one allocation at a time, and is undone if it does not become healthy.
    update {
      max_parallel     = 1
      min_healthy_time = "2s"
      auto_revert      = true
    }

    task "server" {
      # raw_exec runs a command on the node, as the agent's user.
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["-m", "http.server", "--bind", "${NOMAD_IP_http}", "--directory", "local", "${NOMAD_PORT_http}"]
      }

      # In MHz and MiB.
      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
