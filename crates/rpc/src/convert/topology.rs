//! Switches and blocks.

use sluice_model::topology;

use crate::{pb, wire_enum, wire_message};

wire_enum!(topology::TopologyKind <=> pb::TopologyKind { Flat, Tree, Block });
wire_message!(topology::Domain <=> pb::Domain { name, level, nodes, switches, link_speed, size });
wire_message!(topology::Topology <=> pb::Topology { kind, domains, optional });
wire_message!(topology::Switches <=> pb::Switches { count, wait_seconds, is_waived });
