//! Values that several modules' tests start from.

use std::sync::Arc;

use sluice_model::agent::{BatchLaunch, Grant};
use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::ids::{AttemptId, JobId};
use sluice_model::job::Owner;
use sluice_model::spec::{JobSpec, ProcessContext};
use sluice_model::time::Timestamp;

pub fn attempt(job: u32) -> AttemptId {
    AttemptId { job: JobId(job), number: 0 }
}

pub fn grant(job: u32) -> Grant {
    Grant {
        attempt: attempt(job),
        restart_notice: None,
        owner: Owner::default(),
        spec: Arc::new(JobSpec { name: "train".into(), work_dir: "/work".into(), ..JobSpec::default() }),
        array: None,
        array_shape: None,
        partition: "main".into(),
        start: Timestamp::from_seconds(100),
        end: None,
        memory: None,
        share: NodeShare { node: "n1".into(), cpus: 2, tasks: 1, ..NodeShare::default() },
        node_list: "n1".into(),
        node_count: 1,
        run_prolog: false,
        het: None,
        core_sharing: Default::default(),
        last_state: None,
    }
}

pub fn launch(grant: &Grant) -> BatchLaunch {
    BatchLaunch {
        attempt: grant.attempt,
        allocation: Allocation { shares: vec![grant.share.clone()] },
        script: "#!/bin/sh\n".into(),
        context: ProcessContext::default(),
        components: Vec::new(),
    }
}
