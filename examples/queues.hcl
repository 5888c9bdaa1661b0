# steppe queue apply examples/queues.hcl
queue "ml" {
  weight = 3

  guaranteed {
    cpu    = 1000
    memory = 1024
  }
}

queue "ml.research" {
  description = "Experiments, which give way to training runs"

  max {
    cpu = 8000
  }
}

queue "ml.training" {
  weight = 2

  guaranteed {
    cpu = 500
  }
}

queue "analytics" {
  weight = 1
}
