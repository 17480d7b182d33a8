//! Starts and stops a broker.

use std::sync::Arc;

use anyhow::Result;
use kerolox_broker::{Broker, SystemClock};
use kerolox_gateway::{grpc, remoting};
use kerolox_remoting::Server;
use tokio::task::JoinSet;
use tracing::info;

use super::address::Advertised;
use super::ports::{self, Port};
use super::routes::Directory;
use super::{BrokerFlags, Common};

pub struct RunningBroker {
    broker: Arc<Broker>,
    door: Server,
    grpc: Arc<grpc::Door>,
    registration: JoinSet<()>,
    summary: String,
}

impl RunningBroker {
    pub async fn start(common: &Common, flags: &BrokerFlags, directory: Directory) -> Result<Self> {
        let disk = Arc::new(kerolox_store::Directory::lock(&common.data_dir.join("broker"))?);
        let main = Port::listen(common.bind, flags.broker_port, "--broker-port")?;
        let vip = Port::listen(common.bind, flags.vip_port(), "--vip-port")?;
        let grpc_port = flags.grpc.listen(common.bind)?;
        let advertised = Advertised::new(flags.advertise.clone(), main.address).await;
        let settings = flags.settings(advertised.store_host);
        let (cluster, name) = (&settings.cluster_name, &settings.broker_name);
        let summary = format!(
            "broker       {}  ({name} of {cluster}, advertised as {advertised})\nVIP port     {}\ngRPC         {}\n",
            main.address,
            vip.address,
            grpc_port.as_ref().unwrap_or(&main).address
        );

        let routes = Arc::new(directory.routes(cluster, name, &advertised.to_string()));
        let setup = flags.grpc.setup(routes.clone())?;
        let broker =
            Arc::new(Broker::open(disk, settings, Arc::new(SystemClock), routes.clone()).await?);
        let grpc = Arc::new(grpc::Door::open(broker.clone(), setup));
        let serve_grpc = {
            let grpc = grpc.clone();
            move |socket, client| grpc.serve(socket, client)
        };
        let door = ports::door().sharing_with(grpc::is_grpc, serve_grpc.clone());
        if let Some(port) = grpc_port {
            door.accept(port.listener, serve_grpc);
        }
        for Port { listener, .. } in [main, vip] {
            let broker = broker.clone();
            door.listen(listener, move |connection| remoting::session(broker.clone(), connection));
        }
        Ok(Self { broker, door, grpc, registration: routes.register().await, summary })
    }

    pub fn summary(&self) -> &str {
        &self.summary
    }

    pub async fn stop(mut self) -> Result<()> {
        info!("stopping once the work in hand is done");
        self.registration.shutdown().await;
        tokio::join!(self.door.stop(), self.grpc.stop());
        Ok(self.broker.close().await?)
    }
}
