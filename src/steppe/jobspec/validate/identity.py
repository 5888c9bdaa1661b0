"""The rules for `identity`, `vault` and `secret` blocks."""

import posixpath
import re

from steppe.jobspec.errors import Findings, quoted
from steppe.jobspec.validate.files import check_inside
from steppe.jobspec.validate.names import repeated
from steppe.jobspec.validate.signals import check_signal
from steppe.model.base import SECOND
from steppe.model.group import Group
from steppe.model.identity import DEFAULT_NAME, OWN_AUDIENCE, VAULT_NAME, SecretRequest, WorkloadIdentity
from steppe.model.job import Job
from steppe.model.task import Task
from steppe.regexp import compile_regexp

_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_MOST_IDENTITIES = 64  # each costs the leader a signature
_SHORTEST_TTL_NS = 2 * SECOND  # a token's times are whole seconds
_READS_VAULT = r'\b(?:secrets?|pkiCert)\s+["`($]'  # for RE2, since templates can be huge
_OPTIONS = {"nomad": "namespace", "vault": "engine"}  # by provider


def check_credentials(task: Task, group: Group, job: Job, report: Findings) -> None:
    if identities := group.identities_of(task):
        _check_identities([identity for identity, _ in identities], report)
    if vault := task.vault:
        check_signal("change_signal", vault.change_signal, report.under("vault"))
        if not (vault.role + vault.namespace).isprintable():
            report.problem("`role` and `namespace` in `vault` must hold no control characters.", "vault")
    elif task.templates and any(compile_regexp(_READS_VAULT).matches(each.data) for each in task.templates):
        report.warn("its templates read from Vault, and will fail without a token. Add a `vault {}` block.")
    if task.secrets:
        for name in repeated([secret.name for secret in task.secrets]):
            report.problem(f"more than one `secret` is named {quoted(name)}. Give each its own name.", ("secret", name))
        for secret in task.secrets:
            _check_secret(secret, task, job, report.inside("secret", secret.name))


def _check_identities(identities: list[WorkloadIdentity], report: Findings) -> None:
    if len(identities) > _MOST_IDENTITIES:
        report.problem(
            f"it has {len(identities):,} identities, and {_MOST_IDENTITIES} is the most. Remove some.", "identity"
        )
        return
    twice = repeated([identity.name for identity in identities])
    for name in twice:
        report.problem(
            f"more than one `identity` is named {quoted(name)}. Give each its own `name`.", ("identity", name)
        )
    for path in () if twice else repeated([posixpath.normpath(each.path) for each in identities if each.file]):
        report.problem(
            f"more than one identity is written to {quoted(path)}. Give each its own `filepath`.",
            "identity",
            "filepath",
        )
    for identity in identities:
        _check_identity(identity, report.inside("identity", identity.name))


def _check_identity(identity: WorkloadIdentity, report: Findings) -> None:
    if not _NAME.fullmatch(identity.name):
        report.problem("its `name` must be 1 to 128 letters, digits, dashes and underscores.", "name")
    if "" in identity.audience:
        report.problem("`aud` holds an empty name. Remove it.", ("aud", ""))
    if 0 < identity.ttl_ns < _SHORTEST_TTL_NS:
        report.problem("`ttl` must be 2s or more.", "ttl")
    if identity.filepath:
        check_inside("filepath", identity.filepath, report)
        if not identity.file:
            report.problem("`filepath` needs `file = true`.", "filepath")
    check_signal("change_signal", identity.change_signal, report)
    if (identity.change_mode == "signal") != bool(identity.change_signal):
        report.problem(
            '`change_mode = "signal"` and `change_signal` go together. Set both, or neither.',
            "change_signal" if identity.change_signal else "change_mode",
        )
    if identity.name == DEFAULT_NAME:
        if identity.audience != (OWN_AUDIENCE,):
            report.problem("the default identity is for Steppe's own API. Give it a `name`, or remove `aud`.", "aud")
    elif identity.is_exposed or identity.name == VAULT_NAME:
        if not identity.audience:
            report.warn("it has no `aud`, so whoever is shown it can use it anywhere. Name those that it is for.")
        if not identity.ttl_ns:
            report.warn("it has no `ttl`, so others will accept it even after the task has ended. Set one.")
    if identity.env and identity.ttl_ns and identity.change_mode != "restart":
        report.warn('its variable will expire while the task runs. Read its file, or set `change_mode = "restart"`.')


def _check_secret(secret: SecretRequest, task: Task, job: Job, report: Findings) -> None:
    if not _NAME.fullmatch(secret.name):
        report.problem("its name must be 1 to 128 letters, digits, dashes and underscores.")
    if not secret.path:
        report.problem("it has no `path`. Say where the secret is.", "path")
    if secret.provider not in _OPTIONS:
        report.problem(
            f'Steppe does not support the provider {quoted(secret.provider)}. Use "nomad" or "vault".', "provider"
        )
    elif unknown := secret.config.keys() - {_OPTIONS[secret.provider]}:
        report.problem(
            f"its `config` takes only `{_OPTIONS[secret.provider]}`, and not {quoted(min(unknown))}.",
            "config",
            min(unknown),
        )
    elif secret.config.get("namespace", job.namespace) != job.namespace:
        report.problem("a task reads variables only in its own namespace. Remove `namespace`.", "config", "namespace")
    elif secret.config.get("engine", "kv") not in ("kv", "kv_v2"):
        report.problem('`engine` must be "kv" or "kv_v2".', "config", "engine")
    elif secret.provider == "vault" and not task.vault:
        report.problem("it needs a Vault token. Add a `vault {}` block.", "provider")
