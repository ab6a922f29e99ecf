// A dependency that allocates for its callers. A test builds it inside a registry's folder.
#[inline(never)]
pub fn stock(bytes: usize) -> Vec<u8> {
    assert!(bytes > 0);
    std::hint::black_box(vec![1; bytes])
}
