//! Input at and past each limit, and load past what the server can take.

mod fields;
mod load;
