//! sprio's columns.

use sluice_model::priority::{Factors, PriorityPage, PriorityView, Weights};

use crate::format::{Field, Fields, Value};

/// A job's line, or with none the line of `--weights`.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub job: Option<&'a PriorityView>,
    pub weights: &'a Weights,
    pub page: &'a PriorityPage,
}

type Get = for<'a> fn(&Row<'a>) -> Value<'a>;
type Pick<T> = fn(&T) -> f64;

const BLANK: Value<'static> = Value::word("");

const fn field(letter: char, name: &'static str, heading: &'static str, value: Get) -> Field<Get> {
    Field::new(name, heading, value).letter(letter)
}

#[rustfmt::skip]
pub const FIELDS: Fields<Get> = Fields(&[&[
    field('a', "AgeFactor", "AGE", |row| row.factor(row.weights.age, |factors| factors.age)),
    field('A', "Age", "AGE", |row| row.points(row.weights.age, |factors| factors.age)),
    field('b', "AssocFactor", "ASSOC", |row| row.factor(row.weights.association, |factors| factors.association)),
    field('B', "Assoc", "ASSOC", |row| row.points(row.weights.association, |factors| factors.association)),
    field('c', "Cluster", "CLUSTER", |row| row.of_job(|_| Value::NULL)),
    field('f', "FairShareFactor", "FAIRSHARE", |row| row.factor(row.weights.fair_share, |factors| factors.fair_share)),
    field('F', "FairShare", "FAIRSHARE", |row| row.points(row.weights.fair_share, |factors| factors.fair_share)),
    field('i', "JobId", "JOBID", |row| row.job.map_or("Weights".into(), |job| job.job.0.into())),
    field('j', "JobSizeFactor", "JOBSIZE", |row| row.factor(row.weights.job_size, |factors| factors.job_size)),
    field('J', "JobSize", "JOBSIZE", |row| row.points(row.weights.job_size, |factors| factors.job_size)),
    field('n', "QOSName", "QOSNAME", |row| row.of_job(|job| job.qos.as_str().into())),
    field('N', "Nice", "NICE", |row| row.of_job(|job| Value::Number(job.nice.into()))),
    field('o', "Account", "ACCOUNT", |row| row.of_job(|job| Value::word(&job.account).or(Value::NULL))),
    field('p', "PartitionFactor", "PARTITION", |row| row.factor(row.weights.partition, |factors| factors.partition)),
    field('P', "Partition", "PARTITION", |row| row.points(row.weights.partition, |factors| factors.partition)),
    field('q', "QOSFactor", "QOS", |row| row.factor(row.weights.qos, |factors| factors.qos)),
    field('Q', "QOS", "QOS", |row| row.points(row.weights.qos, |factors| factors.qos)),
    field('r', "PartitionName", "PARTITION", |row| row.of_job(|job| job.partition.as_str().into())),
    field('S', "Site", "SITE", |row| Value::Number(row.job.map_or(1, |job| job.site_factor).into())),
    field('t', "TRESFactors", "TRES", |row| row.tres(|_, factor| format!("{factor:.2}"))),
    field('T', "TRES", "TRES", |row| match row.job {
        Some(_) => row.tres(|weight, factor| format!("{:.0}", weight * factor)),
        None => row.page.tres_weights.as_str().into(),
    }),
    field('u', "User", "USER", |row| row.of_job(|job| job.user.as_str().into())),
    field('W', "Waste", "WASTE", |row| row.of_job(|job| Value::Number(-job.factors.as_ref().map_or(0.0, |factors| factors.points_cut(row.weights)).round() as i64))),
    field('y', "PriorityFactor", "PRIORITY", |row| row.job.map_or(BLANK, |job| decimal(row.part_of_greatest(job), 14)))
        .order(|row| row.of_job(|job| job.priority.into())),
    field('Y', "Priority", "PRIORITY", |row| row.of_job(|job| job.priority.into())),
]]);

/// The bits of numbers that are not negative sort as the numbers do.
fn decimal(number: f64, places: usize) -> Value<'static> {
    Value::Ranked(number.to_bits(), format!("{number:.places$}").into())
}

impl<'a> Row<'a> {
    fn of_job(&self, value: impl Fn(&'a PriorityView) -> Value<'a>) -> Value<'a> {
        self.job.map_or(BLANK, value)
    }

    fn term(&self, weight: u32, value: impl Fn(&Factors) -> Value<'a>) -> Value<'a> {
        self.job.map_or(weight.into(), |job| job.factors.as_ref().map_or(decimal(0.0, 0), value))
    }

    fn factor(&self, weight: u32, pick: Pick<Factors>) -> Value<'a> {
        self.term(weight, |factors| decimal(pick(factors), 7))
    }

    fn points(&self, weight: u32, pick: Pick<Factors>) -> Value<'a> {
        self.term(weight, |factors| decimal(f64::from(weight) * pick(factors), 0))
    }

    fn tres(&self, amount: fn(f64, f64) -> String) -> Value<'a> {
        let factors = self.job.and_then(|job| job.factors.as_ref()).map_or(&[][..], |factors| &factors.tres);
        let mut terms: Vec<_> = self
            .weights
            .tres
            .iter()
            .zip(factors)
            .filter(|(term, factor)| term.weight * **factor != 0.0)
            .collect();
        terms.sort_by_key(|(term, _)| (term.name.contains('/'), &term.name));
        let terms =
            terms.into_iter().map(|(term, factor)| format!("{}={}", term.name, amount(term.weight, *factor)));
        terms.collect::<Vec<_>>().join(",").into()
    }

    /// Slurm shows a priority that was set by hand as it is.
    fn part_of_greatest(&self, job: &PriorityView) -> f64 {
        let Some(factors) = &job.factors else { return job.priority.into() };
        let points = factors.total(self.weights);
        (points + f64::from(job.site_factor) - f64::from(job.nice)).max(1.0) / f64::from(u32::MAX)
    }
}
