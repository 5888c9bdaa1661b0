"""Linux's capabilities, by the names that jobs and agents use."""

import json

from steppe.model.errors import Invalid, did_you_mean

ALL = "all"
_IN_KERNEL_ORDER = (
    "chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap linux_immutable net_bind_service "
    "net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module sys_rawio sys_chroot sys_ptrace sys_pacct sys_admin "
    "sys_boot sys_nice sys_resource sys_time sys_tty_config mknod lease audit_write audit_control setfcap mac_override "
    "mac_admin syslog wake_alarm block_suspend audit_read perfmon bpf checkpoint_restore"
)
NUMBERS = {name: number for number, name in enumerate(_IN_KERNEL_ORDER.split())}


def capability(spelling: str) -> str:
    """Its plain name, as "net_admin" is for "CAP_NET_ADMIN", or `ALL`."""
    name = spelling.lower().removeprefix("cap_")
    if name != ALL and name not in NUMBERS:
        hint = did_you_mean(name[:100], NUMBERS) or ' Use a name such as "net_admin".'
        raise Invalid(f"{json.dumps(spelling[:100])} is not a Linux capability.{hint}")
    return name
