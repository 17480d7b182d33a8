//! Sending.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::try_join_all;
use kerolox_client::{Client, Compression, Error, HeaderFormat, Message, StartFrom};
use tokio::time::Instant;

use crate::fixture::{CALL_TIMEOUT, Fixture, await_equal, numbers, sorted, take};
use crate::java::tell_java;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    fields_and_ids,
    many_in_flight,
    one_way,
    batch,
    chosen_queues,
    topic_on_first_send,
    delay_level,
    largest_body,
    vip_port_and_json_headers,
    namespace,
    no_permission,
];

async fn fields_and_ids(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let before = SystemTime::now() - Duration::from_millis(1);
    let message = f.message("hello").tag("tag").key("k1").key("k2").flag(-7).property("名", "值");
    let receipt = f.producer().await?.send(message.wait_for_store(false)).await?;
    let read = f.read(f.queue(0), 1).await?.remove(0);

    assert_eq!((read.topic(), &read.body()[..]), (&*f.topic, &b"hello"[..]));
    assert_eq!((read.tag(), read.flag(), read.property("名")), (Some("tag"), -7, Some("值")));
    assert_eq!(Vec::from_iter(read.keys()), ["k1", "k2"]);
    assert_eq!((&*read.id(), &*read.offset_id()), (receipt.id(), receipt.offset_id()));
    assert_eq!((read.queue(), read.offset(), read.delivery_count()), (receipt.queue(), 0, 1));
    assert!([before, read.born_at(), read.stored_at(), SystemTime::now()].is_sorted());
    assert_eq!(read.store_host().to_string(), std::env::var("BROKER_ADDR")?);
    assert!(read.born_host().ip().is_loopback());
    Ok(())
}

async fn many_in_flight(f: Fixture) -> Result<()> {
    f.create_topic(4).await?;
    let producer = f.producer().await?.max_in_flight(32);
    let receipts = try_join_all((0..400).map(|number| producer.send(f.message(number)))).await?;
    for id in 0..4 {
        let read = f.read(f.queue(id), 100).await?;
        for (delivery, number) in read.iter().zip(numbers(&read)) {
            let receipt = &receipts[number as usize];
            assert_eq!((receipt.queue(), receipt.offset()), (delivery.queue(), delivery.offset()));
        }
    }
    assert_eq!(f.client().await?.stats().sent().messages(), 400);
    Ok(())
}

async fn one_way(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let client = f.connect(Client::builder()).await?;
    let producer = client.producer("producers").timeout(CALL_TIMEOUT);
    for number in 0..50 {
        producer.send_one_way(f.message(number)).await?;
    }
    client.close().await?;
    assert_eq!(sorted(numbers(&f.read(f.queue(0), 50).await?)), sorted(0..50));
    Ok(())
}

async fn batch(f: Fixture) -> Result<()> {
    f.create_topic(3).await?;
    let messages = (0..10).map(|number| f.message(number).tag(format!("t{number}")).flag(number));
    let receipts = f.producer().await?.send_batch(messages).await?;
    let read = f.read(receipts[0].queue().clone(), 10).await?;
    assert_eq!((numbers(&read), receipts.len()), (sorted(0..10), 10));
    for (number, (read, receipt)) in (0..).zip(read.iter().zip(&receipts)) {
        assert_eq!((read.tag(), read.flag()), (Some(&*format!("t{number}")), number));
        assert_eq!((&*read.id(), &*read.offset_id()), (receipt.id(), receipt.offset_id()));
        assert_eq!(read.offset(), receipt.offset());
    }
    Ok(())
}

async fn chosen_queues(f: Fixture) -> Result<()> {
    f.create_topic(4).await?;
    let producer = f.producer().await?.selector(|queues, _| queues.len() - 1);
    producer.send(f.message(0).sharding_key("a").queue(f.queue(0))).await?;
    producer.send(f.message(1).sharding_key("a")).await?;
    producer.send(f.message(3)).await?;
    for id in [0, 1, 3] {
        assert_eq!(numbers(&f.read(f.queue(id), 1).await?), [u64::from(id)]);
    }
    let beyond = producer.send(f.message(4).queue(f.queue(4))).await;
    assert!(matches!(beyond, Err(Error::NoRoute { .. })), "{beyond:?}");
    Ok(())
}

async fn topic_on_first_send(f: Fixture) -> Result<()> {
    let receipt = f.send(7..8).await?.remove(0);
    let admin = f.admin().await?;
    let queues = || async { Ok(f.ids(admin.queues(&f.topic).await?)) };
    await_equal("the queues", vec![0, 1, 2, 3], queues).await?;
    assert_eq!(numbers(&f.read(receipt.queue().clone(), 1).await?), [7]);
    Ok(())
}

async fn delay_level(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (producer, began) = (f.producer().await?, Instant::now());
    let receipt = producer.send(f.message(1).delay_level(2)).await?;
    producer.send(f.message(0)).await?;
    let read = f.read(f.queue(0), 2).await?;
    assert_eq!((numbers(&read), &*read[1].id()), (vec![0, 1], receipt.id()));
    assert!(began.elapsed() > Duration::from_millis(4990), "it came in {:?}", began.elapsed());
    Ok(())
}

async fn largest_body(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let producer = f.producer().await?.compression(Compression::None);
    let mut body = vec![0; 4_000_000];
    fastrand::Rng::with_seed(1).fill(&mut body);
    producer.send(Message::new(&f.topic, body.clone())).await?;
    assert!(*f.read(f.queue(0), 1).await?[0].body() == body);

    let oversized = Message::new(&f.topic, vec![0; (4 << 20) + 1]);
    let ours = producer.send(oversized.clone()).await;
    assert!(matches!(ours, Err(Error::Invalid { .. })), "{ours:?}");
    let oversized = Message::new(&f.topic, vec![0; 5 << 20]);
    let the_brokers = producer.max_body_bytes(8 << 20).send(oversized).await;
    assert!(matches!(the_brokers, Err(Error::Refused { code: 13, .. })), "{the_brokers:?}");
    Ok(())
}

async fn vip_port_and_json_headers(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let main_port = std::env::var("BROKER_ADDR")?;
    let builder = Client::builder().vip_port(true).header_format(HeaderFormat::Json);
    let client = f
        .connect(builder.before_request(move |request| {
            let is_send_to_main = request.code() == 310 && request.peer().to_string() == main_port;
            if is_send_to_main { Err("it goes to the main port".into()) } else { Ok(()) }
        }))
        .await?;
    client.producer("producers").timeout(CALL_TIMEOUT).send(f.message(5)).await?;
    let consumer = client.consumer(&f.group).start_from(StartFrom::First).subscribe(&f.topic, "*");
    assert_eq!(numbers(&take(&mut consumer.stream().await?, 1).await?), [5]);
    Ok(())
}

async fn namespace(f: Fixture) -> Result<()> {
    let client = f.connect(Client::builder().namespace("eu")).await?;
    client.admin().create_topic(&f.topic, 1).await?;
    client.producer("producers").timeout(CALL_TIMEOUT).send(f.message(5)).await?;
    let consumer = client.consumer(&f.group).start_from(StartFrom::First).subscribe(&f.topic, "*");
    let mut stream = consumer.stream().await?;
    assert_eq!(take(&mut stream, 1).await?[0].topic(), f.topic);
    stream.close().await?;

    let outside = f.admin().await?;
    assert!(matches!(outside.queues(&f.topic).await, Err(Error::NoRoute { .. })));
    let progress = outside.progress(format!("eu%{}", f.group)).await?;
    let progress = progress.iter().find(|of| of.queue().topic() == format!("eu%{}", f.topic));
    assert_eq!(progress.map(|of| of.committed_offset()), Some(1));
    Ok(())
}

async fn no_permission(f: Fixture) -> Result<()> {
    // Each try has a new client, because the name server hears of a change a moment later.
    await_equal("whether a send is refused", true, || async {
        tell_java(&["permit", &f.topic, "4"]).await?;
        let send = Client::from_env().await?.producer("producers").send(f.message(1)).await;
        Ok(matches!(send, Err(Error::NoPermission { .. })))
    })
    .await?;
    await_equal("whether a consumer is refused", true, || async {
        tell_java(&["permit", &f.topic, "2"]).await?;
        let consumer = Client::from_env().await?.consumer(&f.group).subscribe(&f.topic, "*");
        Ok(matches!(consumer.stream().await, Err(Error::NoPermission { .. })))
    })
    .await
}
