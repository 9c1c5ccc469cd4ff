//! The options that put a job in a container, and give it datasets.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use sluice_model::container::{Container, Image, MAX_MOUNTS, Mount};
use sluice_model::dataset::DatasetUse;

use crate::input;
use crate::options::{Given, Options};

/// A bare name with one of these endings is a file, and not an image of Docker Hub.
const FILE_ENDINGS: [&str; 4] = [".sqsh", ".squashfs", ".sqfs", ".tar"];

pub fn is_option(given: &Given) -> bool {
    given.spec.long.trim_start_matches("no-").starts_with("container-")
}

/// No shell has expanded a `~` in a directive, or after `=`.
fn path(text: &str) -> Result<String> {
    ensure!(!text.contains(char::is_control), "a path may hold no control character");
    match text
        .strip_prefix('~')
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
        .zip(std::env::home_dir())
    {
        Some((rest, home)) => input::absolute(home.join(rest.trim_start_matches('/'))),
        None => input::absolute(text),
    }
}

fn image(text: &str) -> Result<Image> {
    let is_file = text.starts_with(['/', '.', '~'])
        || (!text.contains(['#', ':']) && FILE_ENDINGS.iter().any(|end| text.ends_with(end)));
    Ok(if is_file { Image::File(path(text)?) } else { text.parse()? })
}

fn mount(text: &str) -> Result<Mount> {
    ensure!(!text.contains(char::is_control), "a path may hold no control character");
    let (source, rest) = text.split_at(text.find(':').unwrap_or(text.len()));
    let source = if source.starts_with(['.', '~']) { path(source)? } else { source.into() };
    ensure!(!source.contains([':', ',']), "the path {source} holds a colon or a comma");
    Ok(format!("{source}{rest}").parse()?)
}

fn work_dir(text: &str) -> Result<String> {
    ensure!(text.starts_with('/') && !text.contains(char::is_control), "expected an absolute path");
    Ok(text.into())
}

fn variable(text: &str) -> Result<String> {
    ensure!(
        !text.contains(|c: char| c == '=' || c.is_control()),
        "expected names alone; --export sets their values"
    );
    Ok(text.into())
}

/// The items of every use of an option.
fn items<T>(options: &Options, long: &str, read: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    let lists = options
        .all(long)
        .map(|given| given.read(|text| input::items(text).map(&read).collect::<Result<Vec<_>>>()));
    Ok(lists.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// An empty value takes an option back.
fn value<T>(options: &Options, long: &str, read: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    options.last(long).filter(|given| !given.text().is_empty()).map(|given| given.read(read)).transpose()
}

pub fn read(options: &Options, warnings: &mut Vec<String>) -> Result<Option<Box<Container>>> {
    let choice = |yes: &str, no: &str| options.last_of(&[yes, no]).map(|given| given.spec.long == yes);
    let container = Container {
        image: value(options, "container-image", image)?,
        name: value(options, "container-name", |text| Ok(text.parse()?))?,
        mounts: items(options, "container-mounts", mount)?,
        work_dir: value(options, "container-workdir", work_dir)?,
        kept_variables: items(options, "container-env", variable)?,
        mount_home: choice("container-mount-home", "no-container-mount-home"),
        remap_root: choice("container-remap-root", "no-container-remap-root"),
        writable: choice("container-writable", "container-readonly"),
        entrypoint: choice("container-entrypoint", "no-container-entrypoint"),
        save: value(options, "container-save", path)?,
    };
    ensure!(container.mounts.len() <= MAX_MOUNTS, "a container may have {MAX_MOUNTS} mounts");
    if container.image.is_some() || container.name.is_some() {
        return Ok(Some(container.into()));
    }
    // Scripts written for Pyxis give these whether or not they have an image.
    let idle = options
        .iter()
        .filter(|given| is_option(given) && (given.value.is_none() || !given.text().is_empty()));
    warnings.extend(idle.map(|given| {
        format!(
            "--{}{} has no effect without --container-image or --container-name",
            given.spec.long, given.origin
        )
    }));
    Ok(None)
}

/// That of a script or of salloc's steps, which is one for the whole job.
pub fn of_job(components: &[Options]) -> Result<Option<Box<Container>>> {
    let (first, later) = components.split_at(components.len().min(1));
    let own = |options| read(options, &mut Vec::new());
    let container = first.iter().map(own).next().transpose()?.flatten();
    for options in later {
        let is_same = own(options)?.is_none_or(|other| Some(other) == container);
        ensure!(
            is_same,
            "the first component's container is the whole job's; give another to the srun that runs in it"
        );
    }
    Ok(container)
}

pub fn datasets(options: &Options) -> Result<Vec<DatasetUse>> {
    // Those of the command line replace the script's.
    let rank = options.last("dataset").map(|given| given.origin.rank());
    let mut options = options.clone();
    options.retain(|given| Some(given.origin.rank()) == rank);
    let datasets: Vec<DatasetUse> = items(&options, "dataset", |text| Ok(text.parse()?))?;
    let mut places = HashSet::new();
    for wanted in &datasets {
        let is_apart = places.insert(wanted.path.as_ref().unwrap_or(&wanted.name).trim_end_matches('/'));
        ensure!(
            is_apart,
            "Invalid --dataset specification: {wanted} would hide another; give each its own PATH"
        );
    }
    Ok(datasets)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::srun::SYNTAX;

    fn typed(line: &str) -> (Result<Option<Box<Container>>>, Vec<String>) {
        let mut warnings = Vec::new();
        (read(&SYNTAX.parse(line.split([' ', '\n'])).unwrap(), &mut warnings), warnings)
    }

    #[test]
    fn what_a_job_passes_to_its_steps_reads_back_the_same() {
        let line = "--container-image=nvcr.io#nvidia/pytorch:24.05-py3 --container-name=a --container-mounts=./x:/x:ro,/y \
            --container-mounts=tmpfs:/t --container-env=A,B --no-container-mount-home --container-readonly \
            --container-remap-root --container-workdir=/w --container-save=/s.sqsh --container-entrypoint";
        let container = typed(line).0.unwrap().unwrap();
        assert_eq!((container.mounts.len(), container.writable), (3, Some(false)));
        assert_eq!(typed(&container.as_options()).0.unwrap(), Some(container));
    }

    #[test]
    fn an_option_without_a_container_is_a_warning_and_nonsense_an_error() {
        assert_eq!(typed("--container-mounts=/a").1.len(), 1);
        assert!(matches!(typed("--container-image=a.sqsh").0.unwrap().unwrap().image, Some(Image::File(_))));
        for bad in
            ["--container-image=A", "--container-env=A=1", "--container-workdir=w", "--container-mounts=a:/b"]
        {
            assert!(typed(bad).0.is_err(), "{bad}");
        }
    }
}
