# error: line 3: convert
job "j" {
  datacenters = toset(["a"])
}
