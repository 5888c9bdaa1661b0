# A service: two web servers, each on a port of its own, replaced one at a time when the job changes.
#
#   steppe job run examples/web.nomad.hcl
#   steppe job run -var greeting=Salem examples/web.nomad.hcl

variable "greeting" {
  type    = string
  default = "Hello"
}

job "web" {
  group "server" {
    count = 2

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "2s"
        timeout  = "1s"
      }
    }

    update {
      max_parallel     = 1
      min_healthy_time = "2s"
      healthy_deadline = "30s"
      auto_revert      = true
    }

    task "serve" {
      driver = "raw_exec"

      env {
        GREETING = var.greeting
      }

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          cd "$NOMAD_TASK_DIR"
          echo "$GREETING from $NOMAD_ALLOC_NAME" > index.html
          exec python3 -m http.server --bind "$NOMAD_IP_http" "$NOMAD_PORT_http"
        SCRIPT
        ]
      }

      resources {
        cpu    = 100 # MHz
        memory = 64  # MiB
      }
    }
  }
}
