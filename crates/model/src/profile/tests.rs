use std::time::Duration;

use super::diagnosis::{Pattern, diagnose};
use super::*;

const RULE: IdleRule = IdleRule { under_percent: 5.0, longer_than: Duration::from_secs(1800) };
const ALWAYS: Stretch = Stretch { from: Timestamp(0), until: Timestamp::NEVER };

fn profile(gpus: u32) -> NodeProfile {
    let gpus = (0..gpus).map(|gpu| GpuProfile { gpu, ..GpuProfile::default() }).collect();
    NodeProfile { node: "n1".into(), step_ms: 2000, cpus: 8, gpus, ..NodeProfile::default() }
}

/// Samples every two seconds. `busy` is given the second and the GPU.
fn run(profile: &mut NodeProfile, seconds: std::ops::Range<i64>, busy: impl Fn(i64, usize) -> f64) {
    for second in seconds.step_by(2) {
        let sample = |gpu| GpuSample {
            values: vec![
                (Metric::Busy, busy(second, gpu)),
                (Metric::Power, 300.0),
                (Metric::GpuMemory, 6e10),
            ],
            memory_mb: Some(81_559),
        };
        let gpus: Vec<_> = (0..profile.gpus.len()).map(sample).collect();
        let moment =
            Stretch { from: Timestamp::from_seconds(second), until: Timestamp::from_seconds(second + 2) };
        profile.record(moment, (&[(Metric::Cpu, 2.0)], &gpus), &[], RULE);
    }
}

fn patterns(profile: NodeProfile) -> Option<Vec<Pattern>> {
    Some(diagnose(&[profile.summary()])?.into_iter().map(|finding| finding.pattern).collect())
}

#[test]
fn a_week_stays_small_and_keeps_its_mean_peak_energy_and_stalls() {
    let (mut week, seconds) = (profile(1), 7 * 86_400);
    run(&mut week, 0..seconds, |second, _| if second % 8 == 2 { 0.0 } else { 100.0 });
    let (gpu, busy) = (&week.gpus[0], week.gpus[0].series_of(Metric::Busy).unwrap());
    assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&busy.points.len()));
    assert!(busy.points.iter().all(|point| (point - 75.0).abs() < 1.0));
    assert_eq!((busy.total.mean(), busy.total.peak), (Some(75.0), 100.0));
    assert_eq!((gpu.joules, gpu.stalls), (Some(300.0 * seconds as f64), seconds as u32 / 8));
    assert_eq!(patterns(week), Some(vec![Pattern::DataStalls]));
}

#[test]
fn what_was_not_measured_is_a_gap_and_not_a_zero() {
    let mut job = profile(1);
    run(&mut job, 0..4, |_, _| 80.0);
    run(&mut job, 8..10, |_, _| 20.0);
    let busy = job.gpus[0].series_of(Metric::Busy).unwrap();
    assert_eq!(format!("{:?}", busy.points), "[80.0, 80.0, NaN, NaN, 20.0]");
    assert_eq!((busy.total.mean(), job.gpus[0].mean(Metric::TensorActive)), (Some(60.0), None));
    assert_eq!(patterns(job), None);
}

#[test]
fn an_idle_spell_counts_whole_once_it_is_too_long_and_a_suspension_is_left_out() {
    let mut job = profile(2);
    let is_idle = |second, gpu| gpu == 0 && ((100..1900).contains(&second) || second >= 2000);
    let busy = |second, gpu| if is_idle(second, gpu) { 4.9 } else { 5.0 };
    run(&mut job, 0..3000, busy);
    assert_eq!(job.gpus[0].wasted_ms(ALWAYS), 0);
    run(&mut job, 5000..6000, busy);
    assert_eq!([job.gpus[0].wasted_ms(ALWAYS), job.gpus[1].wasted_ms(ALWAYS)], [2_000_000, 0]);
    let period = Stretch { from: Timestamp::from_seconds(2500), until: Timestamp::from_seconds(5100) };
    assert_eq!((job.gpus[0].wasted_ms(period), job.idle_seconds()), (600_000, 0));
}

#[test]
fn checkpoints_and_a_slow_start_are_no_stalls_and_uneven_ranks_no_straggler() {
    let mut job = profile(4);
    run(
        &mut job,
        0..6000,
        |second, gpu| if second % 600 < 100 { 0.0 } else { [95.0, 95.0, 60.0, 60.0][gpu] },
    );
    assert_eq!(patterns(job), Some(vec![]));
}

#[test]
fn a_clock_that_jumps_either_way_breaks_no_bound() {
    let mut job = profile(1);
    for start in [1000, 0, 4_000_000_000, 500] {
        run(&mut job, start..start + 100, |_, _| 90.0);
    }
    assert!(job.gpus[0].series.iter().all(|series| series.points.len() <= MAX_POINTS));
    assert_eq!(job.gpus[0].tally(Metric::Busy).seconds, 400.0);
}
