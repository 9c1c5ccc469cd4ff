//! The compatibility tables as Markdown.

use super::{Class, Item, Table, Tables};

const CLASSES: [(Class, &str); 4] = [
    (Class::Honoured, "Honoured"),
    (Class::Extension, "Alias or extension"),
    (Class::NotNeeded, "Not needed"),
    (Class::Unsupported, "Unsupported"),
];

pub(super) fn markdown(tables: &Tables) -> String {
    let mut page = include_str!("introduction.md").replace("{release}", sluice_model::SLURM_VERSION);
    for (heading, tables) in [("Commands", &tables.commands), ("Configuration", &tables.configuration)] {
        page += &format!("\n## {heading}\n");
        page.extend(tables.iter().map(section));
    }
    page
}

fn section(table: &Table) -> String {
    let mut text = format!("\n### {}\n\n| Class | Names | Note |\n|---|---|---|\n", table.name);
    for (class, label) in CLASSES {
        let mut items: Vec<_> = table.items.iter().filter(|item| item.class == class).collect();
        items.sort_by_key(|item| (&item.note, item.name.to_lowercase()));
        for row in items.chunk_by(|a, b| a.note == b.note) {
            let note = row[0].note.as_deref().unwrap_or_default().replace('|', "\\|");
            text += &format!("| {label} | {} | {note} |\n", names(row));
        }
    }
    text
}

/// Writes the words of one key together, as they would be in the file.
fn names(items: &[&Item]) -> String {
    let split: Vec<_> =
        items.iter().map(|item| item.name.split_once('=').unwrap_or((&item.name, ""))).collect();
    let key = |group: &[(&str, &str)]| match group {
        [(name, "")] => format!("`{name}`"),
        _ => format!("`{}={}`", group[0].0, group.iter().map(|word| word.1).collect::<Vec<_>>().join(", ")),
    };
    split.chunk_by(|a, b| a.0 == b.0).map(key).collect::<Vec<_>>().join(", ")
}
