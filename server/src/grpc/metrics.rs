//! The tower layer that times calls and counts refusals.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use futures_util::future::{BoxFuture, Either};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Status};
use tonic_types::StatusExt;
use tower::{Layer, Service};

use crate::latency::{MayHaveWaited, latency_histogram};

type Labels<const N: usize> = [(&'static str, String); N];

/// The latency and the refusals of each method. The layer writes them, and each scrape reads them.
pub struct CallMetrics {
    /// By the path of their requests. Whatever else is asked for is not measured.
    methods: HashMap<String, Arc<Method>>,
    seconds: Family<Labels<1>, Histogram>,
    refusals: Refusals,
}

type Refusals = Family<Labels<2>, Counter>;

struct Method {
    name: String,
    seconds: Histogram,
    refusals: Refusals,
}

impl CallMetrics {
    pub fn new() -> Self {
        let (seconds, refusals) = (Family::new_with_constructor(latency_histogram as fn() -> _), Refusals::default());
        let api = FileDescriptorSet::decode(ddlgate_proto::FILE_DESCRIPTOR_SET).expect("the build made them");
        let mut methods = HashMap::new();
        for (file, service) in api.file.iter().flat_map(|file| file.service.iter().map(move |service| (file, service)))
        {
            for name in service.method.iter().map(|method| method.name().to_owned()) {
                let path = format!("/{}.{}/{name}", file.package(), service.name());
                let seconds = seconds.get_or_create_owned(&[("method", name.clone())]);
                methods.insert(path, Arc::new(Method { name, seconds, refusals: refusals.clone() }));
            }
        }
        Self { methods, seconds, refusals }
    }

    pub fn register(&self, registry: &mut Registry) {
        let help = "Time to answer a call that succeeded and did not ask to wait; for a stream, to open it";
        registry.register("rpc_seconds", help, self.seconds.clone());
        registry.register("rpc_refusals", "Calls that were refused", self.refusals.clone());
    }
}

impl Method {
    fn observe<Body>(&self, response: &http::Response<Body>, began: Instant) {
        // A call that succeeds has its status in the trailers.
        if let Some(status) = Status::from_header_map(response.headers()).filter(|status| status.code() != Code::Ok) {
            let reason = status.get_details_error_info().map_or_else(|| "OTHER".into(), |info| info.reason);
            self.refusals.get_or_create(&[("method", self.name.clone()), ("reason", reason)]).inc();
        } else if response.extensions().get::<MayHaveWaited>().is_none() {
            self.seconds.observe(began.elapsed().as_secs_f64());
        }
    }
}

/// The layer, and the service that it makes. Without metrics it hands each call straight on.
#[derive(Clone)]
pub struct MeasureCalls<Inner = ()> {
    metrics: Option<Arc<CallMetrics>>,
    inner: Inner,
}

impl MeasureCalls {
    pub fn layer(metrics: Option<Arc<CallMetrics>>) -> Self {
        Self { metrics, inner: () }
    }
}

impl<Inner> Layer<Inner> for MeasureCalls {
    type Service = MeasureCalls<Inner>;

    fn layer(&self, inner: Inner) -> Self::Service {
        MeasureCalls { metrics: self.metrics.clone(), inner }
    }
}

impl<Inner, In, Out> Service<http::Request<In>> for MeasureCalls<Inner>
where
    Inner: Service<http::Request<In>, Response = http::Response<Out>, Future: Send + 'static>,
{
    type Response = Inner::Response;
    type Error = Inner::Error;
    type Future = Either<Inner::Future, BoxFuture<'static, Result<Inner::Response, Inner::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let method = self.metrics.as_ref().and_then(|metrics| metrics.methods.get(request.uri().path()));
        let Some(method) = method.cloned() else { return Either::Left(self.inner.call(request)) };
        let (began, answer) = (Instant::now(), self.inner.call(request));
        Either::Right(Box::pin(async move { answer.await.inspect(|response| method.observe(response, began)) }))
    }
}
