//! Which role each method needs.

use std::collections::HashMap;

use prost::{DecodeError, Message};
use prost_types::FileDescriptorSet;

use super::target::TargetFields;

/// What a caller must have in order to call a method.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Health checks, which a container's runtime makes without credentials.
    Nothing,
    /// It shows nothing of any feed, or its handler shows only those that the principal may read.
    AnyToken,
    /// Every role reads.
    Read,
    Produce,
    Consume,
    /// Any role may make a dry run, which is how `explain` asks.
    ConsumeOrDryRun,
    ProduceOrConsume,
    /// A consumer's role if the call names a tier, and else a producer's.
    SpeakForAgent,
    Administer,
    Peer,
    Closed,
}

impl Need {
    /// Methods are named one by one, so that a new one is closed until someone has thought about it.
    pub fn of(service: &str, method: &str) -> Self {
        match (service.strip_prefix("ddlgate.v1.").unwrap_or(service), method) {
            ("grpc.health.v1.Health", "Check" | "Watch") => Self::Nothing,
            ("grpc.reflection.v1.ServerReflection", "ServerReflectionInfo") => Self::AnyToken,
            ("grpc.reflection.v1alpha.ServerReflection", "ServerReflectionInfo") => Self::AnyToken,

            ("QueryService", "ListFeeds") => Self::AnyToken,
            ("QueryService", "GetStatus" | "Watch" | "ListDdls" | "ListAlters" | "ListPendingKeys") => Self::Read,
            ("QueryService", "GetSchema" | "GetProjection" | "ListTables" | "ListTableVersions") => Self::Read,
            ("QueryService", "ListUnknownTables" | "ListAuditEntries" | "ListSnapshots") => Self::Read,
            ("QueryService", "ResolvePosition" | "CheckDdl") => Self::Read,

            ("ProducerService", "JoinProducer" | "RegisterDdl" | "AdvanceWatermark" | "ImportSchema") => Self::Produce,
            ("ProducerService", "StartAlter" | "CommitAlter" | "RollbackAlter") => Self::Produce,
            ("ProducerService", "RegisterGap" | "ReportUnknownTables" | "RefreshSchema") => Self::Produce,
            ("ProducerService", "ReportCrash" | "ReportLostTail") => Self::Produce,

            ("ConsumerService", "JoinConsumer" | "MarkApplied" | "PassGap" | "ReportSource") => Self::Consume,
            ("ConsumerService", "ReportSnapshots") => Self::Consume,
            ("ConsumerService", "CheckKeys") => Self::ConsumeOrDryRun,

            ("RowCountService", "ListRowCounts") => Self::Read,
            ("RowCountService", "ReportRowCounts") => Self::Produce,
            ("RowCountService", "RequestRowCounts") => Self::Consume,

            ("GroupService", "ListGroups") => Self::Read,
            ("GroupService", "JoinGroup" | "ChangeShards" | "ListSteps" | "ReportStep" | "GetPlacement") => {
                Self::Consume
            }
            ("GroupService", "CreateGroup" | "AddToGroup" | "RemoveFromGroup" | "SettleShard" | "DeleteGroup") => {
                Self::Administer
            }

            ("ConditionService", "ListConditions") => Self::Read,
            ("ConditionService", "ReportConditions") => Self::SpeakForAgent,

            ("LockService", "ListLocks") => Self::Read,
            ("LockService", "LockDdl" | "FinishDdl") => Self::Produce,
            ("LockService", "HoldLease") => Self::SpeakForAgent,

            // Whichever agent starts first creates the feed, and a consumer creates its tier.
            ("AdminService", "CreateFeed") => Self::ProduceOrConsume,
            ("AdminService", "CreateTier") => Self::Consume,
            ("AdminService", "Backup") => Self::Administer,

            // A producer can import schemas anyway, and the storage agent fills in those of tables that it finds late.
            ("RepairService", "SetSchema") => Self::Produce,
            ("RepairService", "SkipDdl" | "ReplaceDdl" | "ApproveDdl" | "RevertDdl" | "DismissKey") => Self::Administer,
            ("RepairService", "NameDdlTables" | "AbortAlter" | "Rewind" | "Compact" | "DeleteFeed") => Self::Administer,
            ("RepairService", "SetTierPolicy" | "ResetTier" | "DeleteTier" | "PassEvent") => Self::Administer,
            ("RepairService", "RequestSnapshots") => Self::Administer,
            ("RepairService", "AddProducer" | "RetireProducer" | "AddConsumer" | "RetireConsumer") => Self::Administer,

            ("ClusterService", "GetCluster") => Self::AnyToken,
            ("ClusterService", "AddNode" | "RemoveNode") => Self::Administer,
            ("PeerService", "Greet" | "AppendEntries" | "Vote" | "InstallSnapshot" | "HangUp") => Self::Peer,

            _ => Self::Closed,
        }
    }
}

/// What the access layer knows of one gRPC method.
#[derive(Debug, Clone, Copy)]
pub struct Method {
    pub need: Need,
    pub fields: TargetFields,
    /// A stream or a long poll, which must end when its token does.
    pub may_last: bool,
}

/// Returns every method that the server has, by the path of its requests.
pub fn served_methods() -> Result<HashMap<String, Method>, DecodeError> {
    let mut files = Vec::new();
    for set in [
        ddlgate_proto::FILE_DESCRIPTOR_SET,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ] {
        files.extend(FileDescriptorSet::decode(set)?.file);
    }
    let mut messages = HashMap::new();
    for file in &files {
        messages.extend(file.message_type.iter().map(|one| (format!(".{}.{}", file.package(), one.name()), one)));
    }
    let mut methods = HashMap::new();
    for (file, service) in files.iter().flat_map(|file| file.service.iter().map(move |service| (file, service))) {
        let name = format!("{}.{}", file.package(), service.name());
        for method in &service.method {
            let fields = messages.get(method.input_type()).map_or(&[][..], |request| &request.field);
            let may_last = method.server_streaming() || fields.iter().any(|field| field.name() == "wait");
            let entry = Method { need: Need::of(&name, method.name()), fields: TargetFields::among(fields), may_last };
            methods.insert(format!("/{name}/{}", method.name()), entry);
        }
    }
    Ok(methods)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_has_a_role() {
        let methods = served_methods().unwrap();
        let closed: Vec<_> = methods.iter().filter(|(_, one)| one.need == Need::Closed).map(|(path, _)| path).collect();
        assert!(closed.is_empty(), "give these a role in Need::of, and a row in docs/access.md: {closed:?}");
    }
}
