//! A caller that only reads gets statements without their passwords.

use ddlgate_core::mask_passwords;
use ddlgate_proto::v1::{self as wire, watch_response::State};

use crate::access::Principal;

/// A reply that any role may get, and that has statements.
pub trait Masked: Sized {
    fn statements(&mut self) -> impl Iterator<Item = &mut Option<wire::Statement>>;

    fn shown_to(mut self, principal: &Principal) -> Self {
        if !principal.may_see_passwords() {
            self.statements().flatten().for_each(|statement| statement.sql = mask_passwords(&statement.sql).into());
        }
        self
    }
}

macro_rules! masked_lists {
    ($($reply:ident: $($list:ident),+;)+) => {$(
        impl Masked for wire::$reply {
            fn statements(&mut self) -> impl Iterator<Item = &mut Option<wire::Statement>> {
                std::iter::empty()$(.chain(self.$list.iter_mut().map(|item| &mut item.statement)))+
            }
        }
    )+};
}

masked_lists! {
    GetStatusResponse: unsettled_alters, ddls_not_understood;
    ListDdlsResponse: ddls;
    ListAltersResponse: alters;
    ListTablesResponse: tables;
    ListTableVersionsResponse: versions;
    CheckKeysResponse: decisions;
}

impl Masked for wire::WatchResponse {
    fn statements(&mut self) -> impl Iterator<Item = &mut Option<wire::Statement>> {
        let status = if let Some(State::Feed(status)) = &mut self.state { Some(status) } else { None };
        status.into_iter().flat_map(Masked::statements)
    }
}
