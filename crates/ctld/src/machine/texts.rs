//! Keeps one copy of the texts that many jobs have in common.

use std::collections::HashSet;

use sluice_model::spec::{JobSpec, Text};

/// Those that no job uses are dropped once there are this many more than twice as many as were left last time.
const SLACK: usize = 1024;

#[derive(Default)]
pub(super) struct Texts {
    known: HashSet<Text>,
    left_last_time: usize,
}

impl Texts {
    pub fn share(&mut self, spec: &mut JobSpec) {
        let JobSpec {
            account, qos, wckey, mail_user, stdout, stderr, command, work_dir, submit_host, ..
        } = spec;
        let optional = [account, qos, wckey, mail_user, stdout, stderr, command].into_iter().flatten();
        for text in optional.chain([work_dir, submit_host]) {
            match self.known.get(text) {
                Some(known) => *text = known.clone(),
                None => drop(self.known.insert(text.clone())),
            }
        }
        spec.partitions.shrink_to_fit();
        if self.known.len() > 2 * self.left_last_time + SLACK {
            self.known.retain(|text| Text::strong_count(text) > Some(1));
            self.left_last_time = self.known.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_share_a_text_and_it_goes_with_the_last_of_them() {
        let mut texts = Texts::default();
        let mut job_in = |folder: String| {
            let mut spec = JobSpec { work_dir: folder.into(), ..JobSpec::default() };
            texts.share(&mut spec);
            spec
        };
        let first = job_in("/home/kept".into());
        (0..10 * SLACK).for_each(|number| drop(job_in(format!("/scratch/{number}"))));
        assert!(Text::ptr_eq(&first.work_dir, &job_in("/home/kept".into()).work_dir));
        assert!(texts.known.len() < 2 * SLACK);
    }
}
