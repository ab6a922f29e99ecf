// Allocates 70,000 bytes through a dependency, in an async function.
#[inline(never)]
async fn handle() {
    std::hint::black_box(shelf::stock(70_000));
}

fn main() {
    smol::block_on(std::hint::black_box(Box::pin(handle()) as std::pin::Pin<Box<dyn std::future::Future<Output = ()>>>));
    std::hint::black_box(());
}
