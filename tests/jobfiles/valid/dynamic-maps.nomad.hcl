# Blocks that may also be written as arguments, and blocks that are handed down, made by `dynamic`.
variable "debug" { default = true }

job "dynamic-maps" {
  dynamic "meta" {
    for_each = []
    content { never = "set" }
  }

  dynamic "group" {
    for_each = { east = 1, west = 2 }
    labels   = [group.key]
    content {
      dynamic "meta" {
        for_each = [group.key]
        content { side = meta.value }
      }
      dynamic "vault" {
        for_each = group.value > 1 ? ["reader"] : []
        content { role = vault.value }
      }
      dynamic "constraint" {
        for_each = convert(["${meta.row}", "${meta.rack}"], set(string))
        content { distinct_property = constraint.key }
      }
      dynamic "scaling" {
        for_each = [4]
        content {
          max = scaling.value * group.value
          policy { cooldown = "${scaling.value}m" }
        }
      }

      task "main" {
        meta = { "from.group" = group.key }
        dynamic "env" {
          for_each = var.debug ? ["debug"] : []
          iterator = level
          content {
            LEVEL = upper(level.value)
            DIR   = "${NOMAD_TASK_DIR}/${group.key}"
          }
        }
      }
    }
  }
}
