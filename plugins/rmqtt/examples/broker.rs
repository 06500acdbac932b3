//! `broker PORT` runs rmqtt with the plug-in on loopback, and `broker PORT stock` runs it without.

use rmqtt::context::ServerContext;
use rmqtt::net::{Builder, Result};
use rmqtt::server::MqttServer;

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let port: u16 = args.next().map_or(Ok(1883), |port| port.parse())?;
    let context = ServerContext::new().busy_check_enable(false).build().await;
    if args.next().as_deref() != Some("stock") {
        topicroute_rmqtt::register(&context).await?;
    }
    let listener = Builder::new().name("mqtt").laddr(([127, 0, 0, 1], port).into()).nodelay(true);
    let listener = listener.max_mqueue_len(65_536).bind()?.tcp()?;
    MqttServer::new(context).listener(listener).build().run().await
}
