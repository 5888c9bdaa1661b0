"""A task."""

from steppe.hcl.schema import (
    DURATION,
    FLAG,
    FREE_BLOCK,
    MAYBE_DURATION,
    MAYBE_FLAG,
    MAYBE_INTEGER,
    MAYBE_TEXT,
    TEXT,
    TEXT_BLOCK,
    TEXT_BLOCK_OR_MAP,
    TEXTS,
    Data,
    Field,
    Nested,
    many,
    one,
)
from steppe.jobspec.file.shapes.placement import AFFINITIES, CONSTRAINTS
from steppe.jobspec.file.shapes.policy import RESTART, TASK_SCALING
from steppe.jobspec.file.shapes.resources import IDENTITY, LOGS, RESOURCES, VOLUME_MOUNTS, sort_ports
from steppe.jobspec.file.shapes.service import SERVICES
from steppe.model.base import SECOND
from steppe.model.errors import Invalid

VAULT = one(
    Field("policies", "Policies", TEXTS),
    Field("role", "Role", TEXT),
    Field("namespace", "Namespace", MAYBE_TEXT),
    Field("cluster", "Cluster", TEXT),
    Field("env", "Env", MAYBE_FLAG, default=True),
    Field("disable_file", "DisableFile", MAYBE_FLAG, default=False),
    Field("change_mode", "ChangeMode", MAYBE_TEXT, default="restart"),
    Field("change_signal", "ChangeSignal", MAYBE_TEXT),
    Field("allow_token_expiration", "AllowTokenExpiration", MAYBE_FLAG),
)

CONSUL = one(
    Field("namespace", "Namespace", TEXT),
    Field("cluster", "Cluster", TEXT),
    Field("partition", "Partition", TEXT),
)

SECRETS = many(
    Field("", "Name", TEXT),
    Field("provider", "Provider", TEXT),
    Field("path", "Path", TEXT),
    Field("config", "Config", FREE_BLOCK),
    Field("env", "Env", TEXT_BLOCK),
    label="Name",
)

_LIFECYCLE = one(
    Field("hook", "Hook", TEXT, required=True),
    Field("sidecar", "Sidecar", FLAG),
)

_ARTIFACTS = many(
    Field("source", "GetterSource", MAYBE_TEXT),
    Field("options", "GetterOptions", TEXT_BLOCK),
    Field("headers", "GetterHeaders", TEXT_BLOCK),
    Field("mode", "GetterMode", MAYBE_TEXT),
    Field("insecure", "GetterInsecure", MAYBE_FLAG),
    Field("destination", "RelativeDest", MAYBE_TEXT),
    Field("chown", "Chown", FLAG),
)

_CHANGE_SCRIPT = one(
    Field("command", "Command", MAYBE_TEXT),
    Field("args", "Args", TEXTS, default=[]),
    Field("timeout", "Timeout", MAYBE_DURATION, default=5 * SECOND),
    Field("fail_on_error", "FailOnError", MAYBE_FLAG, default=False),
)

_WAIT = one(
    Field("min", "Min", MAYBE_DURATION),
    Field("max", "Max", MAYBE_DURATION),
)

_TEMPLATES = many(
    Field("source", "SourcePath", MAYBE_TEXT),
    Field("destination", "DestPath", MAYBE_TEXT),
    Field("data", "EmbeddedTmpl", MAYBE_TEXT),
    Field("change_mode", "ChangeMode", MAYBE_TEXT, default="restart"),
    Field("change_script", "ChangeScript", _CHANGE_SCRIPT),
    Field("change_signal", "ChangeSignal", MAYBE_TEXT),
    Field("once", "Once", MAYBE_FLAG),
    Field("splay", "Splay", MAYBE_DURATION, default=5 * SECOND),
    Field("perms", "Perms", MAYBE_TEXT, default="0644"),
    Field("uid", "Uid", MAYBE_INTEGER),
    Field("gid", "Gid", MAYBE_INTEGER),
    Field("left_delimiter", "LeftDelim", MAYBE_TEXT),
    Field("right_delimiter", "RightDelim", MAYBE_TEXT),
    Field("env", "Envvars", MAYBE_FLAG),
    Field("vault_grace", "VaultGrace", MAYBE_DURATION),
    Field("wait", "Wait", _WAIT),
    Field("error_on_missing_key", "ErrMissingKey", MAYBE_FLAG, default=False),
)

_CSI_PLUGIN = one(
    Field("id", "ID", TEXT),
    Field("type", "Type", TEXT),
    Field("mount_dir", "MountDir", TEXT),
    Field("stage_publish_base_dir", "StagePublishBaseDir", TEXT),
    Field("health_timeout", "HealthTimeout", DURATION),
)

_ACTIONS = many(
    Field("", "Name", TEXT),
    Field("command", "Command", TEXT, required=True),
    Field("args", "Args", TEXTS),
    label="Name",
)

_CRON = one(
    Field("start", "Start", TEXT),
    Field("end", "End", TEXT),
    Field("timezone", "Timezone", TEXT),
)


def _finish_task(task: Data) -> None:
    if task["Resources"]:
        sort_ports(task["Resources"]["Networks"])
    identities = task["Identities"] or []
    if default := next((identity for identity in identities if identity["Name"] in ("", "default")), None):
        task["Identity"] = default
        identities.remove(default)
    kinds = [policy["Type"] for policy in task["ScalingPolicies"] or ()]
    if len(set(kinds)) < len(kinds):
        raise Invalid("This task has a duplicate scaling block. Keep one for cpu and one for mem.")


TASKS = many(
    Field("", "Name", TEXT),
    Field("driver", "Driver", TEXT),
    Field("user", "User", TEXT),
    Field("lifecycle", "Lifecycle", _LIFECYCLE),
    Field("config", "Config", FREE_BLOCK),
    Field("constraint", "Constraints", CONSTRAINTS),
    Field("affinity", "Affinities", AFFINITIES),
    Field("env", "Env", TEXT_BLOCK_OR_MAP),
    Field("service", "Services", SERVICES),
    Field("resources", "Resources", RESOURCES),
    Field("restart", "RestartPolicy", RESTART),
    Field("meta", "Meta", TEXT_BLOCK_OR_MAP),
    Field("kill_timeout", "KillTimeout", MAYBE_DURATION),
    Field("logs", "LogConfig", LOGS),
    Field("artifact", "Artifacts", _ARTIFACTS),
    Field("vault", "Vault", VAULT),
    Field("consul", "Consul", CONSUL),
    Field("template", "Templates", _TEMPLATES),
    Field("dispatch_payload", "DispatchPayload", one(Field("file", "File", TEXT))),
    Field("volume_mount", "VolumeMounts", VOLUME_MOUNTS),
    Field("csi_plugin", "CSIPluginConfig", _CSI_PLUGIN),
    Field("leader", "Leader", FLAG),
    Field("shutdown_delay", "ShutdownDelay", DURATION),
    Field("kill_signal", "KillSignal", TEXT),
    Field("kind", "Kind", TEXT),
    Field("scaling", "ScalingPolicies", TASK_SCALING),
    Field("secret", "Secrets", SECRETS),
    Field("", "Identity", Nested(IDENTITY)),
    Field("identity", "Identities", Nested(IDENTITY, many=True)),
    Field("action", "Actions", _ACTIONS),
    Field("schedule", "Schedule", one(Field("cron", "Cron", _CRON))),
    label="Name",
    finish=_finish_task,
)
