//! What `MailProg`, `PrologSlurmctld` and `EpilogSlurmctld` are told of a job.

use sluice_model::file_pattern::StandardFiles;
use sluice_model::time::long_form;

use super::Machine;
use super::output::Environment;
use crate::record::JobRecord;

impl Machine {
    pub(super) fn script_environment(&self, job: &JobRecord) -> Environment {
        let (spec, owner, config) = (&job.spec, &job.owner, &self.state.config);
        let files = StandardFiles::patterns(spec, job.array.is_some());
        let mut environment = vec![
            ("SLURM_CLUSTER_NAME", config.cluster_name.clone()),
            ("SLURM_CONF", config.file.display().to_string()),
            ("SLURM_JOB_ID", job.id.to_string()),
            ("SLURM_JOBID", job.id.to_string()),
            ("SLURM_JOB_NAME", spec.name.clone()),
            ("SLURM_JOB_UID", owner.uid.to_string()),
            ("SLURM_JOB_USER", owner.user.clone()),
            ("SLURM_JOB_GID", owner.gid.to_string()),
            ("SLURM_JOB_GROUP", owner.group.clone()),
            ("SLURM_JOB_PARTITION", job.partitions().join(",")),
            ("SLURM_JOB_STATE", job.attempt_state().to_string()),
            ("SLURM_JOB_RESTART_COUNT", job.restarts.to_string()),
            ("SLURM_JOB_WORK_DIR", spec.work_dir.to_string()),
            ("SLURM_JOB_STDIN", files.input),
            ("SLURM_JOB_STDOUT", files.output),
            ("SLURM_JOB_STDERR", files.error),
        ];
        let optional = [
            ("SLURM_JOB_ACCOUNT", spec.account.as_deref().map(String::from)),
            ("SLURM_JOB_COMMENT", spec.comment.as_deref().map(String::from)),
            ("SLURM_JOB_LICENSES", spec.resources.licenses.as_ref().map(ToString::to_string)),
            ("SLURM_JOB_QOS", spec.qos.as_deref().map(String::from)),
            ("SLURM_JOB_RESERVATION", spec.reservation.as_ref().map(|own| own.name.clone())),
            ("SLURM_WCKEY", spec.wckey.as_deref().map(String::from)),
            ("SLURM_JOB_CONSTRAINTS", spec.resources.constraint.as_ref().map(ToString::to_string)),
            ("SLURM_ARRAY_JOB_ID", job.array.as_ref().map(|part| part.array.to_string())),
            (
                "SLURM_ARRAY_TASK_ID",
                job.array.as_ref().and_then(|part| part.index()).map(|index| index.to_string()),
            ),
        ];
        environment.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
        if let Some(run) = &job.run {
            environment.extend([
                ("SLURM_JOB_NODELIST", run.granted().node_list()),
                ("SLURM_JOB_START_TIME", run.start.seconds().to_string()),
                ("SLURM_JOB_NUM_NODES", run.allocated.nodes.to_string()),
                ("SLURM_JOB_QUEUED_TIME", long_form(run.start.whole_seconds_since(job.submitted))),
                (
                    "SLURM_JOB_RUN_TIME",
                    long_form(run.seconds_by(job.ending.as_ref().map_or(self.now, |ending| ending.at))),
                ),
            ]);
        }
        if let Some(ending) = &job.ending {
            environment.extend([
                // The status as wait(2) gives it.
                ("SLURM_JOB_EXIT_CODE", (ending.exit.code << 8 | ending.exit.signal).to_string()),
                ("SLURM_JOB_END_TIME", ending.at.seconds().to_string()),
                ("SLURM_JOB_EXIT_CODE2", ending.exit.to_string()),
                ("SLURM_JOB_EXIT_CODE_MAX", ending.exit.code.to_string()),
            ]);
        }
        environment
    }
}
