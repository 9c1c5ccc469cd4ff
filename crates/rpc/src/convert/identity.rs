//! Tokens, roles and the audit log.

use sluice_model::{access, identity};

use crate::{pb, wire_enum, wire_message};

wire_enum!(identity::Rank <=> pb::Rank { Viewer, User, Coordinator, Operator, Admin });
wire_message!(identity::Mandate <=> pb::Mandate { rank, accounts });
wire_enum!(identity::TokenKind <=> pb::TokenKind { Api, Session, Link });
wire_message!(identity::Token <=> pb::Token { id, user, kind, mandate, issued, expires });
wire_message!(identity::TokenRequest <=> pb::TokenRequest { user, kind, seconds, mandate, via });
wire_message!(access::Clearance <=> pb::Clearance { user, level, coordinated });
wire_message!(identity::Bearer <=> pb::TokenBearer { token, clearance });
wire_message!(identity::TokenQuery <=> pb::TokenQuery { user, id });
wire_message!(identity::AuditEntry <=> pb::AuditEntry { id, at, actor, via, cluster, act, detail, refusal });
wire_message!(identity::AuditQuery <=> pb::AuditQuery { actor, only_refused, from, before, count });
