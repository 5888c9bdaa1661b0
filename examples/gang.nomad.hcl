# A gang: three members start together or not at all. Each sends its rank's square to rank 0, which answers with the sum.
#
#   steppe job run -follow examples/gang.nomad.hcl

job "gang" {
  type = "batch"

  gang {}

  group "member" {
    count            = 3
    max_run_duration = "1m"

    network {
      port "peer" {}
    }

    task "sum" {
      driver = "raw_exec"

      config {
        command = "python3"
        args = ["-c", <<-PYTHON
          import os, socket, time

          rank, size = int(os.environ["STEPPE_GANG_RANK"]), int(os.environ["STEPPE_GANG_SIZE"])
          host, _, port = os.environ["STEPPE_GANG_ADDRS_peer"].split(",")[0].rpartition(":")
          first = (host, int(port))

          if rank == 0:
              listener = socket.create_server(first)
              peers = [listener.accept()[0] for _ in range(size - 1)]
              total = sum(int(peer.makefile().readline()) for peer in peers)
              for peer in peers:
                  peer.sendall(b"%d\n" % total)
          else:
              while (link := socket.socket()).connect_ex(first):
                  time.sleep(0.1)
              link.sendall(b"%d\n" % rank**2)
              total = int(link.makefile().readline())
          print(f"Rank {rank} of {size}: the sum of squares is {total}")
        PYTHON
        ]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
