//! Tables and the text of values, shared by the commands that print.
