//! Work that would hold up an actor, on a thread of tokio's pool.

use std::any::Any;

use tokio::task::JoinError;

type Erased = Box<dyn Any + Send>;

/// Starts `work` at once, and lets it finish even if the future is dropped.
pub fn start<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    work: F,
) -> impl Future<Output = Result<T, JoinError>> + use<T, F> {
    // tokio compiles its whole task machinery anew for each type of work.
    let work: Box<dyn FnOnce() -> Erased + Send> = Box::new(move || Box::new(work()));
    let task = tokio::task::spawn_blocking(work);
    async { Ok(*task.await?.downcast().expect("it is what the work gave")) }
}

/// The work's panic becomes the caller's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(start(work)).await
}

/// The task's panic becomes the caller's.
pub async fn joined<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is ending, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}
