# A batch job: it runs once and ends.
#
#   steppe job run -follow examples/hello.nomad.hcl

job "hello" {
  type = "batch"

  group "greeter" {
    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo Hello from ${NOMAD_ALLOC_NAME} on ${node.unique.name}"]
      }

      resources {
        cpu    = 50 # MHz
        memory = 32 # MiB
      }
    }
  }
}
