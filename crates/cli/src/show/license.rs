//! `scontrol show licenses`

use sluice_model::licenses::LicenseView;

use super::Style;

pub fn license(view: &LicenseView, style: Style) -> String {
    let LicenseView { name, total, used, reserved } = view;
    let (gap, free) = (if style.one_line { " " } else { "\n    " }, total.saturating_sub(*used));
    format!("LicenseName={name}{gap}Total={total} Used={used} Free={free} Reserved={reserved} Remote=no\n")
}
