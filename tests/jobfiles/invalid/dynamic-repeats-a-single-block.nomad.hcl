# error: line 3: meta
job "j" {
  dynamic "meta" {
    for_each = ["a", "b"]
    content { key = meta.value }
  }
}
