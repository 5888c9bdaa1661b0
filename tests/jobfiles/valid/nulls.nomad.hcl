# Null means "not set", so an argument's default applies.
variable "unset" {
  type    = string
  default = null
}

job "nulls" {
  region      = var.unset
  datacenters = null
  meta        = null

  constraint {
    attribute = "${meta.rack}"
    operator  = "is_set"
    value     = var.unset
  }
  affinity {
    attribute = "${node.class}"
    operator  = null
    value     = "fast"
    weight    = null
  }

  group "g" {
    count = null
    task "t" {
      config {
        nothing = null
        holes   = [null, { inner = null }]
      }
      vault {
        env         = null
        change_mode = var.unset
      }
      template {
        perms       = var.unset
        change_mode = null
        change_script {}
        wait {}
      }
    }
  }
}
