# A download, unpacked and counted in a sandbox with a memory limit. It needs bubblewrap.
#
#   steppe job run -follow -var url=https://HOST/ARCHIVE.tar.gz examples/sandbox.nomad.hcl

variable "url" {
  type = string
}

job "sandbox" {
  type = "batch"

  group "counter" {
    task "count" {
      driver = "exec"

      artifact {
        source      = var.url
        destination = "local/data"
      }

      config {
        command = "sh"
        args    = ["-c", "echo $(id -un) found $(find local/data -type f | wc -l) files"]
      }

      resources {
        memory = 32
      }
    }
  }
}
