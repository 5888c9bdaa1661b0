job "awkward-text" {
  meta {
    comment = "a${/* dropped */ NOMAD_DC}"
    spaces  = "a ${ NOMAD_DC } ${attr.cpu.0.x} ${env["A"]}"
    dollars = "$$a$ $$${b}"
    empty   = <<-E
    E
    marker = <<E
E x
xE
E
    nested = <<E
${<<F
inner
F
}outer
E
    loop = <<-E
      %{ for x in [1, 2] ~}
      - ${x}
      %{ endfor ~}
    E
    argument = trimspace(<<E
  padded
E
    )
  }
}
