# An array that runs two at a time, once the job "gang" has succeeded. It may be submitted first.
#
#   steppe job run -detach examples/report.nomad.hcl
#   steppe why report

job "report" {
  type           = "batch"
  max_concurrent = 2

  after "gang" {
    status = "success"
  }

  group "page" {
    count = 4

    task "write" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo Page ${NOMAD_ALLOC_INDEX}"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
