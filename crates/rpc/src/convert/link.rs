//! The link to a step's supervisor.

use sluice_model::link;

use crate::{pb, wire_enum, wire_message, wire_oneof};

wire_message!(link::Greeting <=> pb::Greeting { credential, peer, signature });
wire_oneof!(link::ToNode <=> pb::ToNode, pb::to_node::Kind {
    Launch, Resolved, Attach, Input, OutputTaken, Signal, Resize, Gathered, Letter, File, FileData,
} bare { ReservePort, EndOfInput, Terminate, Measure, FileEnd });
wire_oneof!(link::FromNode <=> pb::FromNode, pb::from_node::Kind {
    Port, Resolved, Started, Output, InputTaken, TaskEnded, Notice, Gather, Letter, Abort, Measured, Failed,
} bare { FileWritten, Done });
wire_oneof!(link::Route <=> pb::Route, pb::route::Kind { Rank, File } bare { Client, Nowhere });
wire_message!(link::WindowSize <=> pb::WindowSize { rows, columns, width_pixels, height_pixels });
wire_message!(link::Terminal <=> pb::Terminal { rank, size, modes });
wire_message!(link::TerminalModes <=> pb::TerminalModes { input, output, local, characters });
wire_message!(link::RankCommand <=> pb::RankCommand { rank, arguments });
wire_message!(link::TaskLaunch <=> pb::TaskLaunch {
    context, commands, work_dir, input, output, error, open_mode, label, unbuffered, terminal, cpu_bind,
    gpu_bind, memory_bind, task_prolog, task_epilog, mpi, torch, wait_for_children, awaits_digest,
});
wire_message!(link::Attachment <=> pb::Attachment { input_rank });
wire_message!(link::Started <=> pb::Started { pids });
wire_enum!(link::Stream <=> pb::Stream { Output, Error });
wire_message!(link::Output <=> pb::Output { rank, stream, data });
wire_message!(link::TaskEnded <=> pb::TaskEnded { rank, exit, out_of_memory });
wire_message!(link::Gather <=> pb::Gather { tag, peers, data });
wire_message!(link::Gathered <=> pb::Gathered { tag, data });
wire_message!(link::Letter <=> pb::Letter { peer, data });
wire_message!(link::Abort <=> pb::Abort { rank, code, text });
wire_message!(link::Measurement <=> pb::Measurement { statistics, pids });
wire_message!(link::FileHeader <=> pb::FileHeader {
    path, mode, size, overwrite, make_folder, compressed, accessed, modified,
});
