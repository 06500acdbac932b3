//! A plug-in that replaces rmqtt's router with topicroute's. Register it before the server runs:
//!
//! ```no_run
//! # async fn run() -> rmqtt::Result<()> {
//! let context = rmqtt::context::ServerContext::new().build().await;
//! topicroute_rmqtt::register(&context).await?;
//! # Ok(())
//! # }
//! ```

mod listing;
mod options;
mod router;
mod subscribers;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rmqtt::context::ServerContext;
use rmqtt::hook::{Handler, HookResult, Parameter, Register, ReturnType, Type};
use rmqtt::plugin::{DynPlugin, DynPluginResult, PackageInfo, Plugin};
use rmqtt::subscribe::SharedSubscription;

use crate::router::Adapter;
use crate::subscribers::Subscribers;

const NAME: &str = env!("CARGO_PKG_NAME");

/// Starts the plug-in. It cannot be stopped, since it has every subscription.
pub async fn register(context: &ServerContext) -> rmqtt::Result<()> {
    let owned = context.clone();
    let make = move || -> DynPluginResult {
        let (context, hooks) = (owned.clone(), owned.extends.hook_mgr().register());
        Box::pin(async { Ok(Box::new(Topicroute { context, hooks }) as DynPlugin) })
    };
    let (starts_at_once, is_immutable) = (true, true);
    context.plugins.register(NAME, starts_at_once, is_immutable, make).await
}

struct Topicroute {
    context: ServerContext,
    hooks: Box<dyn Register>,
}

impl PackageInfo for Topicroute {
    fn name(&self) -> &str {
        NAME
    }

    fn version(&self) -> &str {
        env!("CARGO_PKG_VERSION")
    }
}

#[async_trait]
impl Plugin for Topicroute {
    async fn start(&mut self) -> rmqtt::Result<()> {
        let (subscribers, extends) = (Arc::new(Subscribers::new()), &self.context.extends);
        self.hooks
            .add(Type::ClientDisconnected, Box::new(Detacher(Arc::clone(&subscribers))))
            .await;
        self.hooks.start().await;
        let router = subscribers.router.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                router.maintain();
            }
        });
        *extends.shared_subscription_mut().await = Box::new(Groups);
        *extends.router_mut().await = Box::new(Adapter::new(self.context.clone(), subscribers));
        Ok(())
    }

    async fn stop(&mut self) -> rmqtt::Result<bool> {
        Ok(false)
    }
}

/// Has groups prefer their connected members.
struct Detacher(Arc<Subscribers>);

#[async_trait]
impl Handler for Detacher {
    async fn hook(&self, parameter: &Parameter, so_far: Option<HookResult>) -> ReturnType {
        if let Parameter::ClientDisconnected(session, _) = parameter {
            self.0.detach(&session.id);
        }
        (true, so_far)
    }
}

/// Tells rmqtt to accept `$share`. The router picks the members.
struct Groups;

impl SharedSubscription for Groups {
    fn is_supported(&self) -> bool {
        true
    }
}
