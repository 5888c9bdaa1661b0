"""Services and their checks."""

from steppe.hcl.schema import (
    DURATION,
    FLAG,
    INTEGER,
    MAYBE_DURATION,
    TEXT,
    TEXT_BLOCK,
    TEXTS,
    Entries,
    Field,
    Nested,
    many,
    one,
)
from steppe.jobspec.file.shapes.connect import CONNECT
from steppe.jobspec.file.shapes.resources import IDENTITY

_CHECK_RESTART = one(
    Field("limit", "Limit", INTEGER),
    Field("grace", "Grace", MAYBE_DURATION),
    Field("ignore_warnings", "IgnoreWarnings", FLAG),
)

_CHECKS = many(
    Field("name", "Name", TEXT),
    Field("type", "Type", TEXT),
    Field("command", "Command", TEXT),
    Field("args", "Args", TEXTS),
    Field("path", "Path", TEXT),
    Field("protocol", "Protocol", TEXT),
    Field("port", "PortLabel", TEXT),
    Field("expose", "Expose", FLAG),
    Field("address_mode", "AddressMode", TEXT),
    Field("advertise", "Advertise", TEXT),
    Field("interval", "Interval", DURATION),
    Field("timeout", "Timeout", DURATION),
    Field("initial_status", "InitialStatus", TEXT),
    Field("notes", "Notes", TEXT),
    Field("tls_server_name", "TLSServerName", TEXT),
    Field("tls_skip_verify", "TLSSkipVerify", FLAG),
    Field("header", "Header", Entries(TEXTS)),
    Field("method", "Method", TEXT),
    Field("check_restart", "CheckRestart", _CHECK_RESTART),
    Field("grpc_service", "GRPCService", TEXT),
    Field("grpc_use_tls", "GRPCUseTLS", FLAG),
    Field("task", "TaskName", TEXT),
    Field("success_before_passing", "SuccessBeforePassing", INTEGER),
    Field("failures_before_critical", "FailuresBeforeCritical", INTEGER),
    Field("failures_before_warning", "FailuresBeforeWarning", INTEGER),
    Field("body", "Body", TEXT),
    Field("on_update", "OnUpdate", TEXT),
)

_WEIGHTS = one(
    Field("passing", "Passing", INTEGER),
    Field("warning", "Warning", INTEGER),
)

SERVICES = many(
    Field("name", "Name", TEXT),
    Field("tags", "Tags", TEXTS),
    Field("canary_tags", "CanaryTags", TEXTS),
    Field("enable_tag_override", "EnableTagOverride", FLAG),
    Field("port", "PortLabel", TEXT),
    Field("address_mode", "AddressMode", TEXT),
    Field("address", "Address", TEXT),
    Field("check", "Checks", _CHECKS),
    Field("check_restart", "CheckRestart", _CHECK_RESTART),
    Field("connect", "Connect", CONNECT),
    Field("meta", "Meta", TEXT_BLOCK),
    Field("canary_meta", "CanaryMeta", TEXT_BLOCK),
    Field("tagged_addresses", "TaggedAddresses", TEXT_BLOCK),
    Field("task", "TaskName", TEXT),
    Field("on_update", "OnUpdate", TEXT),
    Field("identity", "Identity", Nested(IDENTITY)),
    Field("weights", "Weights", _WEIGHTS),
    Field("provider", "Provider", TEXT),
    Field("cluster", "Cluster", TEXT),
    Field("kind", "Kind", TEXT),
)
