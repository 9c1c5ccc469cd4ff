//! Builds a container around an unpacked image, as its user, and saves one.
//!
//! It has its own user and mount namespaces and nothing else of its own: the network, processes, devices and
//! cgroup are the job's on the host. So the kernel, and no check here, keeps it from more than its user has.

mod commands;
mod driver;
mod identity;

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::mount::{self, MountAttrFlags, MountFlags, UnmountFlags};
use serde::{Deserialize, Serialize};
use sluice_model::container::{Container, Mount};

use super::Request;
use super::datasets::Cached;
use super::entrance::Interior;
use super::image::{Settings, Unpacked, squashfs};
use super::mounts::{NO_DEVICES, NO_PROGRAMS, READ_ONLY, Tree, restrict};
use super::progress::say;
use super::root::Root;
use super::shelf::{Claim, short_hash};

/// Holds what Sluice adds to a container.
const OWN_FOLDER: &str = "/.sluice";
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const AS_IT_IS: MountAttrFlags = MountAttrFlags::empty();

/// What a container's root is made of.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layers {
    image: PathBuf,
    scratch: PathBuf,
    /// If so the image is its own, and is written to. Otherwise the changes are in the scratch folder.
    is_named: bool,
    /// What was put in it for this node's sake, and is not saved.
    additions: Vec<PathBuf>,
}

/// Returns its namespaces too.
pub fn build(request: &Request, image: &Unpacked, datasets: &[Cached]) -> Result<(Interior, Vec<OwnedFd>)> {
    if let Some(file) = &image.container.save {
        // Better heard before the work than after it.
        request
            .as_user(|| draft_for(file.as_ref()).map(drop))
            .with_context(|| format!("cannot save the container to {file}"))?;
    }
    let (shelf, key) = (request.plan.scratch(), format!("{:016x}", getrandom::u64()?));
    let scratch = match shelf.claim(&key, &request.step_link, Some(&request.account), "")? {
        Claim::Ready(entry) => entry,
        Claim::Missing(draft) => draft.finish_unsynced()?,
    };
    let (container, is_named) = (&image.container, image.container.name.is_some());
    let layers = Layers {
        image: image.folder.clone(),
        scratch: scratch.data(),
        is_named,
        additions: vec![OWN_FOLDER.into()],
    };
    let is_root = container.remap_root.unwrap_or(request.plan.remap_root);
    let trees: Vec<_> = datasets.iter().filter_map(Cached::descriptor).collect();
    let host_files = commands::HostFiles::find(&request.plan.conf_file);
    request.in_namespaces(is_root, &trees, || {
        let root = layers.mount_root().context("cannot mount the container's root")?;
        Builder { request, container, root, layers, is_root }.furnish(datasets, &host_files)
    })
}

impl Layers {
    /// Moves to the scratch folder, and mounts it on `root` there. The options take no path that has a comma or colon.
    fn mount_root(&self) -> Result<Root> {
        std::env::set_current_dir(&self.scratch)?;
        symlink(self.image.join("root"), "image")?;
        ["root", "upper", "work"].into_iter().try_for_each(fs::create_dir)?;
        if self.is_named {
            Tree::of("image/".as_ref(), NO_DEVICES, true)?.attach(Root::new("root")?)?;
        } else {
            // Unless it is volatile, unmounting it waits for the whole disk to be synced.
            overlay("root", c"lowerdir=image,upperdir=upper,workdir=work,userxattr,volatile")?;
        }
        Ok(Root::new("root")?)
    }
}

fn overlay(target: &str, options: &std::ffi::CStr) -> Result<()> {
    let mounted = mount::mount("overlay", target, "overlay", MountFlags::NOSUID | MountFlags::NODEV, options);
    mounted.context("overlayfs needs Linux 5.12, and a cache.dir on a local file system")
}

struct Builder<'a> {
    request: &'a Request,
    container: &'a Container,
    root: Root,
    layers: Layers,
    is_root: bool,
}

fn bind(
    root: &Root,
    source: impl AsRef<Path>,
    target: impl AsRef<Path>,
    attributes: MountAttrFlags,
) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    let bound = Tree::of(source, attributes, false).and_then(|tree| tree.attach_in(root, target));
    bound.with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

impl Builder<'_> {
    fn furnish(mut self, datasets: &[Cached], host_files: &commands::HostFiles) -> Result<Interior> {
        let (request, container, root) = (self.request, self.container, &self.root);
        let (plan, account) = (&request.plan, &request.account);
        let mut settings = Settings::load(&self.layers.image).context("the cached image is damaged")?;
        let is_writable = container.writable.unwrap_or(plan.writable);
        let home = if self.is_root { Path::new("/root") } else { &account.home };
        if container.save.is_some() {
            settings.write_for_enroot(root)?;
        }
        identity::introduce(root, account, self.is_root);
        for folder in [Path::new("/tmp"), home].into_iter().chain(settings.work_dir.iter().map(Path::new)) {
            // The job may well not need it.
            let _ = root.make_folder(folder);
        }
        for folder in [OWN_FOLDER, "/tmp"].into_iter().take(if is_writable { 1 } else { 2 }) {
            Tree::in_memory(AS_IT_IS)?.attach_in(root, folder.as_ref())?;
        }
        ["/proc", "/sys", "/dev"].into_iter().try_for_each(|folder| bind(root, folder, folder, AS_IT_IS))?;
        for file in ["/etc/hosts", "/etc/resolv.conf"].into_iter().filter(|file| Path::new(file).exists()) {
            bind(root, file, file, READ_ONLY)?;
        }
        let driver = driver::add(root, &plan.cdi_dirs)?;
        let mut search_paths =
            Vec::from_iter(driver.library_path.map(|folder| ("LD_LIBRARY_PATH".to_owned(), folder)));
        search_paths.extend(host_files.add_commands(root)?.map(|folder| ("PATH".into(), folder)));
        if container.mount_home.unwrap_or(plan.mount_home) {
            bind(root, &account.home, home, AS_IT_IS).context("your home folder")?;
        }
        container.mounts.iter().try_for_each(|mount| self.add(mount))?;
        datasets.iter().try_for_each(|cached| cached.mount(|tree, target| tree.attach_in(root, target)))?;
        // Last, so that no mount of the user's hides them.
        let job_folders = plan.folders.iter().map(PathBuf::as_path).chain([request.folder.path()]);
        for path in job_folders.chain(host_files.ways_to_the_cluster()) {
            bind(root, path, path, AS_IT_IS)?;
            self.layers.additions.push(path.into());
        }
        self.layers.additions.extend(driver.paths);
        if !is_writable {
            restrict(root.as_fd(), READ_ONLY, false, false)?;
        }
        nix::unistd::fchdir(root)?;
        nix::unistd::pivot_root(".", ".").context("cannot change to the container's root")?;
        mount::unmount(".", UnmountFlags::DETACH)?;
        if let Some(folder) = &container.work_dir {
            std::env::set_current_dir(folder)
                .with_context(|| format!("cannot enter --container-workdir={folder}"))?;
        }
        let defaults = [("PATH", USUAL_PATH)].into_iter().chain(self.is_root.then_some(("HOME", "/root")));
        let defaults = defaults.filter(|(name, _)| settings.variables.iter().all(|(own, _)| own != name));
        let defaults: Vec<_> = defaults.map(|(name, value)| (name.into(), value.into())).collect();
        settings.variables.extend(defaults.into_iter().chain(driver.variables));
        // The steps that it starts go on from its folder, and leave the saving to it.
        let inherited = Container { work_dir: None, save: None, ..container.clone() };
        Ok(Interior {
            mark: short_hash(
                Container {
                    image: inherited.image.clone(),
                    name: inherited.name.clone(),
                    ..Container::default()
                }
                .as_options()
                .as_bytes(),
            ),
            options: inherited.as_options(),
            variables: settings.variables,
            kept_variables: container.kept_variables.clone(),
            search_paths,
            chosen_dir: container.work_dir.as_ref().map(PathBuf::from),
            image_dir: settings.work_dir.map(PathBuf::from),
            entrypoint: if container.entrypoint.unwrap_or(plan.entrypoint) {
                settings.entrypoint
            } else {
                Vec::new()
            },
            is_root: self.is_root,
            layers: self.layers,
        })
    }

    fn add(&self, mount: &Mount) -> Result<()> {
        let mut attributes = AS_IT_IS;
        attributes.set(READ_ONLY, mount.read_only);
        attributes.set(NO_PROGRAMS, mount.no_exec);
        let tree = match &mount.source {
            Some(source) => Tree::of(source.as_ref(), attributes, mount.is_private)
                .with_context(|| format!("cannot mount {source}"))?,
            None => Tree::in_memory(attributes)?,
        };
        tree.attach_in(&self.root, mount.target.as_ref())
            .with_context(|| format!("cannot mount anything on {}", mount.target))
    }
}

fn draft_for(file: &Path) -> Result<tempfile::NamedTempFile> {
    ensure!(!file.is_dir(), "it is a folder");
    let draft = tempfile::Builder::new().prefix(".saving-").tempfile_in(file.parent().unwrap_or(file));
    // Without the draft's name.
    Ok(draft.map_err(|error| std::io::Error::from(error.kind()))?)
}

/// The file appears only once it is whole.
pub fn save(request: &Request, layers: &Layers) -> Result<()> {
    let file =
        PathBuf::from(request.container()?.and_then(|container| container.save).context("no file is named")?);
    say(format_args!("saving the container to {}", file.display()));
    let pack = || {
        std::env::set_current_dir(&layers.scratch)?;
        if !layers.is_named {
            overlay("root", c"lowerdir=upper:image,userxattr")?;
        }
        let root = Path::new(if layers.is_named { "image" } else { "root" }).canonicalize()?;
        let draft = draft_for(&file)?;
        let left_out: Vec<_> = layers
            .additions
            .iter()
            .filter_map(|path| path.strip_prefix("/").ok().map(PathBuf::from))
            .collect();
        squashfs::pack(&root, draft.path(), &left_out)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o666 & !request.umask))?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&file).map(drop)?)
    };
    request
        .in_namespaces(true, &[], pack)
        .map(drop)
        .with_context(|| format!("cannot save the container to {}", file.display()))
}
