//! Datasets and containers.

use sluice_model::{container, dataset};

use crate::{pb, wire_message, wire_oneof};

wire_message!(container::Container <=> pb::Container {
    image, name, mounts, work_dir, kept_variables, mount_home, remap_root, writable, entrypoint, save,
});

wire_message!(dataset::VersionId <=> pb::VersionId { dataset, number });
wire_message!(dataset::CachedVersions <=> pb::CachedVersions { versions });
wire_message!(dataset::Whereabouts <=> pb::Whereabouts { version, node_list });
wire_message!(dataset::DatasetUse <=> pb::DatasetUse { name, version, path, dataset, bytes });
wire_message!(dataset::Dataset <=> pb::Dataset {
    id, name, owner, account, description, labels, readers, versions, last_number, distinct_bytes,
});
wire_message!(dataset::Readers <=> pb::DatasetReaders { users, accounts, everyone });
wire_message!(dataset::Version <=> pb::DatasetVersion { number, source, added_by, added, note, files, bytes, digest });
wire_message!(dataset::DataFile <=> pb::DataFile { path, size, sha256 });
wire_message!(dataset::ManifestPage <=> pb::ManifestPage { version, files });
wire_message!(dataset::NewVersion <=> pb::NewVersion { name, registration, source, note, files });
wire_message!(dataset::Added <=> pb::AddedVersion { version, is_new });
wire_message!(dataset::Description <=> pb::DatasetDescription { description, account, labels });
wire_message!(dataset::DatasetChange <=> pb::DatasetChange { name, edit });
wire_oneof!(dataset::DatasetEdit <=> pb::DatasetEdit, pb::dataset_edit::Kind {
    Describe, Grant, Revoke, RemoveVersion,
} bare { Remove });
wire_message!(dataset::Quota <=> pb::DatasetQuota { account, limit_bytes, used_bytes });
wire_message!(dataset::Pinning <=> pb::Pinning { user, datasets });
