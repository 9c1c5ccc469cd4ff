//! What Sluice's tests share.
