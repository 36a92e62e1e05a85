//! A Redis worker that logs in again on its live connection whenever its Secret changes.
//!
//! Usage: `redis-worker redis://HOST:PORT FOLDER`, where the folder has `username` and `password`.

use std::pin::Pin;
use std::time::Duration;

use certshift::{Secret, SecretFolder};
use futures_util::{Stream, stream};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{AsyncCommands, BasicAuth, RedisResult, StreamingCredentialsProvider};

#[derive(Clone)]
struct Login(Secret<BasicAuth>);

/// The client sends AUTH for each item, and starts each new connection with the first.
impl StreamingCredentialsProvider for Login {
    fn subscribe(&self) -> Pin<Box<dyn Stream<Item = RedisResult<BasicAuth>> + Send>> {
        let start = (self.0.clone(), self.0.changes(), true);
        Box::pin(stream::unfold(start, async |(login, mut changes, is_first)| {
            if !is_first {
                changes.changed().await;
            }
            Some((Ok(BasicAuth::clone(&login.get())), (login, changes, false)))
        }))
    }
}

fn parse(keys: &SecretFolder) -> Result<BasicAuth, &'static str> {
    let password = keys.text("password").ok_or("there is no password")?;
    Ok(BasicAuth::new(keys.text("username").unwrap_or("default").to_owned(), password.to_owned()))
}

#[tokio::main]
#[expect(clippy::print_stdout, reason = "it is the example's whole output")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut arguments = std::env::args().skip(1);
    let (url, folder) =
        arguments.next().zip(arguments.next()).ok_or("usage: redis-worker URL FOLDER")?;
    let client = redis::Client::open(url)?;
    let login = Login(Secret::folder(folder).parse(parse).watch()?);
    let config =
        ConnectionManagerConfig::new().set_credentials_provider(login).set_number_of_retries(1);
    let config = config.set_response_timeout(Some(Duration::from_secs(10)));

    // Where the old password ends before the new one arrives, a refused login is only a matter of time.
    loop {
        let Err(error) = work(&client, config.clone()).await;
        println!("failed: {error}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn work(
    client: &redis::Client,
    config: ConnectionManagerConfig,
) -> RedisResult<std::convert::Infallible> {
    let mut connection = ConnectionManager::new_with_config(client.clone(), config).await?;
    loop {
        let _: u64 = connection.incr("jobs", 1).await?;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
