//! Generates the operator example's gRPC service without needing `protoc`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let method = |name, route| {
        let method =
            Method::builder().name(name).route_name(route).codec_path("tonic_prost::ProstCodec");
        method.input_type("crate::api::Query").output_type("crate::api::Reading")
    };
    let service = Service::builder().package("example").name("Scaler");
    let service = service
        .method(method("read", "Read").build())
        .method(method("follow", "Follow").server_streaming().build());
    Builder::new().build_transport(false).compile(&[service.build()]);
}
