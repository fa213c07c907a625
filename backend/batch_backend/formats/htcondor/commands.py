"""This module lists the submit commands that HTCondor knows, by what becomes of them here."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ALIASES = {
    "arguments": ("args",),
    "batch_name": ("jobbatchname", "my.jobbatchname"),
    "environment": ("env",),
    "error": ("stderr",),
    "executable": ("cmd",),
    "getenv": ("get_env",),
    "initialdir": ("initial_dir", "iwd"),
    "input": ("stdin",),
    "log": ("userlog",),
    "output": ("stdout",),
    "priority": ("prio",),
    "request_cpus": ("requestcpus", "my.requestcpus"),
    "request_disk": ("requestdisk", "my.requestdisk"),
    "request_gpus": ("requestgpus", "my.requestgpus"),
    "request_memory": ("requestmemory", "my.requestmemory"),
    "should_transfer_files": ("shouldtransferfiles",),
    "transfer_executable": ("transferexecutable",),
    "transfer_input_files": ("transferinputfiles", "transferinput"),
    "transfer_output_files": ("transferoutputfiles", "transferoutput"),
    "transfer_output_remaps": ("transferoutputremaps",),
    "when_to_transfer_output": ("whentotransferoutput",),
}
"""The other names of each command, in lower case. `my.x` is how `+x` is held."""

FOLLOWED = frozenset(ALIASES).union(
    *ALIASES.values(),
    _names("""
        allowed_execute_duration allowed_job_duration checkpoint_exit_code concurrency_limits
        container_image docker_image docker_network_type docker_override_entrypoint hold max_materialize
        max_retries noop_job preserve_relative_paths retry_until shell skip_filechecks stream_error
        stream_input stream_output success_exit_code transfer_checkpoint_files universe
    """),
)
"""The commands that take effect here."""

FOR_A_POOL = _names("""
    accounting_group accounting_group_user append_files batch_extra_submit_args batch_project batch_queue
    batch_runtime buffer_block_size buffer_size checkpoint_destination concurrency_limits_expr
    container_service_names container_target_dir copy_to_spool coresize cuda_version dagman_log
    deferral_prep_time deferral_window description docker_pull_policy dont_encrypt_input_files
    dont_encrypt_output_files email_attributes encrypt_execute_directory encrypt_input_files
    encrypt_output_files erase_output_and_error_on_restart gpus_maximum_capability
    gpus_minimum_capability gpus_minimum_memory gpus_minimum_runtime grid_resource hold_kill_sig
    image_size jar_files java_vm_args job_ad_information_attrs job_lease_duration job_machine_attrs
    job_machine_attrs_history_length job_max_vacate_time keep_claim_idle kill_sig kill_sig_timeout
    leave_in_queue load_profile log_xml machine_count manifest manifest_dir match_list_length max_idle
    max_job_retirement_time max_transfer_input_mb max_transfer_output_mb next_job_start_delay nice_user
    noop_job_exit_code noop_job_exit_signal notification notify_user on_exit_hold on_exit_hold_reason
    on_exit_hold_subcode on_exit_remove periodic_hold periodic_hold_reason periodic_hold_subcode
    periodic_release periodic_remove periodic_vacate rank remote_initialdir remove_kill_sig
    rendezvousdir require_gpus requirements retry_request_disk retry_request_memory
    retry_request_memory_increase retry_request_memory_max run_as_owner scitokens_file skip_if_dataflow
    stack_size starter_debug starter_log submit_event_notes submit_event_user_notes transfer_container
    transfer_error transfer_input transfer_output transfer_plugins ulog_execute_attrs use_oauth_services
    use_scitokens use_x509userproxy want_graceful_removal want_io_proxy x509userproxy
    aws_access_key_id_file aws_region aws_secret_access_key_file core_size docker_send_credentials
    gs_access_key_id_file gs_secret_access_key_file materialize_max_idle s3_access_key_id_file
    s3_secret_access_key_file
""")
"""The commands that only a pool acts on. They are kept with the job."""

_NO_CLOCK = "jobs do not start by the clock here"
IMPOSSIBLE = {
    "output_destination": "output cannot be sent to a URL here; use transfer_output_remaps to a folder",
    "public_input_files": "there is no file server here; list these in transfer_input_files",
    "deferral_time": _NO_CLOCK,
    **{f"cron_{unit}": _NO_CLOCK for unit in ("minute", "hour", "day_of_month", "month", "day_of_week")},
}
"""The commands for which a job is refused, each with the reason."""

SUGGESTED = FOLLOWED.union(FOR_A_POOL, IMPOSSIBLE).difference(*ALIASES.values())
"""The names that are offered for a misspelt command."""
