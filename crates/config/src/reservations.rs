//! The settings for advance reservations.

use std::path::PathBuf;

use sluice_model::time::TimeLimit;

use crate::fields::Fields;
use crate::policy::over_time;
use crate::values::absolute_path;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReservationSettings {
    /// `ResvOverRun`: how long a job goes on after the end of its reservation.
    pub overrun: TimeLimit,
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    /// `SlurmctldParameters=user_resv_delete`
    pub users_may_delete: bool,
}

pub(crate) fn read(global: &Fields) -> ReservationSettings {
    ReservationSettings {
        overrun: global.given("ResvOverRun", over_time).unwrap_or(TimeLimit(0)),
        prolog: global.given("ResvProlog", absolute_path),
        epilog: global.given("ResvEpilog", absolute_path),
        users_may_delete: global.words("SlurmctldParameters").has("user_resv_delete"),
    }
}
