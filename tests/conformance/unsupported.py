"""The cases that need a feature which Steppe lacks. They run against Nomad only. Remove a row with its reason."""

MISSING_FEATURES = {
    "test_bootstrap_happens_once_and_strangers_are_refused": "ACLs",
    "test_policy_and_token_changes_take_effect_at_once": "ACLs",
    "test_a_token_is_confined_to_its_namespace": "ACLs",
    "test_logs_files_and_exec_each_need_their_own_capability": "ACLs",
    "test_reject_job_registration_stops_everyone_but_management": "ACLs",
    "test_event_stream_shows_only_what_the_token_may_read": "ACLs",
    "test_variables_put_get_list_purge_and_check_and_set": "ACLs",
    "test_variable_access_follows_path_rules": "ACLs",
}
