//! From the cluster's nodes and partitions to the lines of the listing.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use sluice_model::hostlist;
use sluice_model::view::{ClusterView, NodeView};

use super::fields::{FIELDS, Get, Row};
use super::request::Request;
use crate::format::{Field, Layout, Value, sorted};
use crate::json::{self, NodeGroup};
use crate::json_option::Printer;

/// What JSON says once of a group, so that its nodes must agree in it.
const SHARED_IN_JSON: &str =
    "PartitionName,StateComplete,Gres,GresUsed,Features,features_act,Reason,Comment,Extra,AllocMem";

pub fn write(out: impl Write, request: &Request, cluster: &ClusterView) -> io::Result<()> {
    let rows = group(request, &request.layout.fields, cluster);
    let mut layout = request.layout.clone();
    if request.fits_names {
        fit_names(&mut layout, &rows);
    }
    let mut table = layout.table(out, request.listing.header)?;
    in_order(&rows, request)
        .try_for_each(|row| table.row(layout.fields.iter().map(|field| field.value.of(row))))
}

pub fn print_json(printer: &Printer, request: &Request, cluster: &ClusterView) -> anyhow::Result<()> {
    let rows = group(request, &FIELDS.by_names(SHARED_IN_JSON)?.fields, cluster);
    let groups = in_order(&rows, request)
        .map(|row| NodeGroup { partition: &cluster.partitions[row.position], nodes: &row.nodes });
    printer.print(json::node_groups(&Vec::from_iter(groups)))
}

fn in_order<'r, 'a>(rows: &'r [Row<'a>], request: &Request) -> impl Iterator<Item = &'r Row<'a>> {
    sorted(rows, &request.sort, |row, key| match key.as_configured && is_partition(key.field) {
        true => Value::from(row.position as u64),
        false => key.field.sort_value().of(row),
    })
    .into_iter()
}

fn is_partition(field: &Field<Get>) -> bool {
    matches!(field.letter, Some('P' | 'R'))
}

/// Nodes share a row unless a field that is shown tells them apart.
fn group<'a>(request: &Request, fields: &[&Field<Get>], cluster: &'a ClusterView) -> Vec<Row<'a>> {
    let wanted = cluster.nodes.iter().filter(|node| request.wants_node(node));
    let wanted: HashMap<_, _> = wanted.map(|node| (node.spec.name.as_str(), node)).collect();
    let lists_partitions = !request.each_node && fields.iter().any(|field| is_partition(field));
    let mut rows: Vec<Row<'a>> = Vec::new();
    let mut places = BTreeMap::new();
    for (position, view) in
        cluster.partitions.iter().enumerate().filter(|(_, view)| request.wants_partition(view))
    {
        let partition = &view.partition;
        let mut members: Vec<_> =
            partition.nodes.iter().filter_map(|name| wanted.get(name.as_str()).copied()).collect();
        in_name_order(&mut members);
        if members.is_empty() && lists_partitions {
            rows.push(Row { partition, position, nodes: Vec::new() });
        }
        for node in members {
            let shared = fields.iter().filter_map(|field| field.value.shared(partition, node, request.exact));
            let place = match request.each_node {
                true => rows.len(),
                false => *places.entry(shared.collect::<Vec<_>>()).or_insert(rows.len()),
            };
            match rows.get_mut(place) {
                Some(row) => row.nodes.push(node),
                None => rows.push(Row { partition, position, nodes: vec![node] }),
            }
        }
    }
    // A node that is in several of a row's partitions counts once.
    rows.iter_mut().for_each(|row| in_name_order(&mut row.nodes));
    rows
}

fn in_name_order(nodes: &mut Vec<&NodeView>) {
    nodes.sort_by_cached_key(|&node| hostlist::sort_key(&node.spec.name));
    nodes.dedup_by_key(|&mut node| &node.spec.name);
}

fn fit_names(layout: &mut Layout<Get>, rows: &[Row<'_>]) {
    for (column, field) in layout.columns.iter_mut().zip(&layout.fields) {
        if matches!(field.letter, Some('P' | 'N')) && column.width > 0 {
            let widths = rows.iter().map(|row| field.value.of(row).to_string().chars().count());
            column.width = widths.fold(column.width, usize::max);
        }
    }
}
