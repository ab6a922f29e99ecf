//! Patches each process's linked-in allocators, and reports those that could not be patched, or only too late.
//!
//! An agent holds its process back when it sees a module that may well have an allocator, before that
//! module's code runs. Every other module is searched while the program runs on.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::PatchPlan;
use super::search::{AllocatorSearch, FoundAllocator, SearchResults};
use crate::format::{Allocator, GapCause, ProcessId, WhyUnseen};
use crate::module_kind::ModuleKind;
use crate::process::Pid;
use crate::process::attach;
use crate::process::patch::{self, PatchSite};
use crate::record::ingest::{Ingest, RecordedProcess, WaitingThread};
use crate::record::limits::start_thread;
use crate::record::modules::{LoadedModule, ModuleKey, ModuleTable, Sighting};
use crate::wire::patching::PatchRequest;

/// The longest that a program waits for the search of one module. An allocator that is found later is still
/// patched, but the recording then has a gap.
const LONGEST_SEARCH: Duration = Duration::from_secs(3);

type PatchResult = Result<Arc<PatchPlan>, WhyUnseen>;

/// What a patching thread tells the recorder's loop.
pub struct PatchOutcome {
    sighting: Sighting,
    /// This is `None` if the search found no allocator, or did not finish in time.
    result: Option<PatchResult>,
    waiting: WaitingThread,
}

/// A module as it is loaded in one process.
#[derive(PartialEq, Eq, Hash)]
struct ModuleInstance {
    process: Option<ProcessId>,
    key: ModuleKey,
    bias: u64,
}

impl ModuleInstance {
    fn of(sighting: &Sighting) -> Self {
        Self { process: sighting.process.id, key: sighting.module.key, bias: sighting.module.bias }
    }
}

/// A loaded module that may yet turn out to leave a gap.
struct OpenCase {
    sighting: Sighting,
    /// Why patching has failed, if it was tried.
    failure: Option<WhyUnseen>,
    /// The agent has had the time between two reviews to ask for a patch, or to say that the allocator is wrapped.
    is_due: bool,
}

/// Keeps track of the linked-in allocators of all recorded processes.
pub struct AllocatorWatch {
    may_patch: bool,
    report: Arc<dyn Fn(PatchOutcome) + Send + Sync>,
    results: FxHashMap<ModuleKey, Arc<SearchResults>>,
    open_cases: Vec<OpenCase>,
    /// The modules whose patching began before their code ran, or during an attach.
    patched_in_time: FxHashSet<ModuleInstance>,
    /// The key and the bias of each module that was patched in time in some process. Its forks inherit the patches.
    patched_anywhere: FxHashSet<(ModuleKey, u64)>,
}

impl AllocatorWatch {
    /// `report` carries an outcome to the recorder's loop, which must pass it to [`Self::on_outcome`].
    pub fn new(may_patch: bool, report: impl Fn(PatchOutcome) + Send + Sync + 'static) -> Self {
        Self {
            may_patch,
            report: Arc::new(report),
            results: FxHashMap::default(),
            open_cases: Vec::new(),
            patched_in_time: FxHashSet::default(),
            patched_anywhere: FxHashSet::default(),
        }
    }

    fn search(&mut self, key: ModuleKey, table: &ModuleTable) -> AllocatorSearch {
        let (module, file) = table.contents(key);
        AllocatorSearch::new(module.clone(), file, self.results.entry(key).or_default().clone())
    }

    /// Starts a search in the background of each module that a process has newly loaded.
    pub fn take_sightings(&mut self, table: &mut ModuleTable) {
        for sighting in table.take_sightings() {
            let search = self.search(sighting.module.key, table);
            if self.results[&sighting.module.key].found().is_none() {
                table.in_background(move || search.finish());
            }
            self.open_cases.push(OpenCase { sighting, failure: None, is_due: false });
        }
    }

    fn can_patch(&self, process: &RecordedProcess, table: &ModuleTable) -> bool {
        // Valgrind runs translations of the code, and must not be held.
        let is_valgrind = |module: &LoadedModule| table.kind(module.key) == ModuleKind::Valgrind;
        self.may_patch && process.is_in_step() && !process.state().code().modules().iter().any(is_valgrind)
    }

    /// Patches a module while a thread waits. `request` is a packed [`PatchRequest`].
    pub fn on_request(&mut self, waiting: WaitingThread, request: u64, ingest: &mut Ingest) {
        if self.start_patching(waiting, PatchRequest::unpack(request), ingest).is_none() {
            ingest.processes().answer(waiting, false);
        }
    }

    /// Starts a thread that searches and patches the module. Returns `None` if no thread was started.
    fn start_patching(
        &mut self,
        waiting: WaitingThread,
        request: PatchRequest,
        ingest: &mut Ingest,
    ) -> Option<()> {
        let (process, recording) = ingest.process_mut(waiting.process)?;
        let table = recording.modules_mut();
        let loaded = table.survey(process.pid());
        let module = loaded.into_iter().find(|module| module.range.contains(&request.address))?;
        let site = site_of(process, &module);
        let search = self.search(module.key, table);
        let sighting = Sighting::for_patching(process.as_gap_process(), module);
        let reported_sighting = sighting.clone();
        let report = self.report.clone();
        let work = move || {
            let is_worth_a_wait = request.is_likely || search.is_worth_a_wait();
            let searched = if is_worth_a_wait { search_in_time(search) } else { None };
            let result = searched.and_then(|search| patch_module(site, &search));
            report(PatchOutcome { sighting: reported_sighting, result, waiting })
        };
        if self.can_patch(process, table) && start_thread("patch", work).is_ok() {
            self.patched_in_time.insert(ModuleInstance::of(&sighting));
            return Some(());
        }
        table.note_sighting(sighting);
        None
    }

    /// Takes the outcome of a patching thread, and lets the program's waiting thread go on.
    pub fn on_outcome(&mut self, outcome: PatchOutcome, ingest: &mut Ingest) {
        let PatchOutcome { sighting, result, waiting } = outcome;
        match result {
            Some(result) => self.conclude(sighting, result, ingest),
            // The full search may still find an allocator. The module is noted now, since it may be unloaded before
            // the next survey.
            None => {
                self.patched_in_time.remove(&ModuleInstance::of(&sighting));
                ingest.recording_mut().modules_mut().note_sighting(sighting);
            }
        }
        ingest.processes().answer(waiting, true);
    }

    /// Notes that a module has been patched, or else opens a case for its failure.
    fn conclude(&mut self, sighting: Sighting, result: PatchResult, ingest: &mut Ingest) {
        let LoadedModule { key, bias, .. } = sighting.module;
        let failure = match result {
            Ok(plan) if !plan.is_inlined => {
                self.patched_anywhere.insert((key, bias));
                ingest.recording_mut().modules_mut().note_allocator_code(key, plan.code.clone());
                return;
            }
            Ok(_) => {
                if let Some((process, _)) = sighting.process.id.and_then(|id| ingest.process_mut(id)) {
                    process.state_mut().note_missed_allocations();
                }
                WhyUnseen::Inlined
            }
            Err(failure) => failure,
        };
        let table = ingest.recording().modules();
        let search = self.search(key, table);
        table.in_background(move || search.finish());
        self.open_cases.push(OpenCase { sighting, failure: Some(failure), is_due: false });
    }

    /// Searches a process's modules before it is entered, when the search cannot yet hold up any of its events.
    ///
    /// Returns the addresses of the well-known allocators' code. Homemade allocators are left out, since they may
    /// reach any code through a pointer.
    pub fn prepare_attach(&mut self, pid: Pid, table: &mut ModuleTable) -> Vec<Range<u64>> {
        let mut code = Vec::new();
        for module in table.survey(pid) {
            let search = self.search(module.key, table);
            let is_libc = table.is_libc(module.key);
            let found = if is_libc { None } else { search.by_symbols() };
            if is_libc || found.is_some_and(|found| found.is_shared) {
                search.patches_for_stored_pointers();
            }
            if let Some(found) = found
                && !matches!(found.allocator, Allocator::OwnMalloc | Allocator::OwnOperatorNew)
                && let Ok(plan) = &found.plan
            {
                code.extend(plan.code.iter().map(|function| loaded_range(function, &module)));
            }
        }
        code
    }

    /// Whether the modules that have been searched so far have no allocator but those that a census can count.
    pub fn all_have_a_census(&self) -> bool {
        let mut found = self.results.values().filter_map(|results| results.found_by_symbols());
        found.all(|found| matches!(found.allocator, Allocator::Jemalloc | Allocator::Mimalloc))
    }

    /// Patches the allocators that a process had already loaded when it was entered.
    pub fn complete_attach(&mut self, id: ProcessId, ingest: &mut Ingest) {
        let Some((process, recording)) = ingest.process_mut(id) else { return };
        let table = recording.modules_mut();
        let code = process.state().code();
        let can_patch = self.can_patch(process, table);
        let mut outcomes = Vec::new();
        for module in code.modules() {
            let site = site_of(process, module);
            let search = self.search(module.key, table);
            let data = search.data_if_client().map(|data| loaded_range(&data, module));
            if data.is_some_and(|data| attach::activate_recorded(site.pid, data)) {
                table.note_wrapped_allocator(module.key);
            }
            if !can_patch {
                continue;
            }
            let is_executable = code.is_executable(module, table);
            if table.kind(module.key) == ModuleKind::Loader {
                // If this patch fails, an allocator that is loaded later is found late, and reported as a gap.
                patch::apply(site, search.patch_for_loading().as_slice()).ok();
            } else if module.range.contains(&code.allocator()) && !is_executable {
                patch::apply(site, search.patches_for_stored_pointers()).ok();
            } else if !table.is_libc(module.key)
                && search.by_symbols().is_some_and(|found| is_executable || !found.is_shared)
            {
                let sighting = Sighting::for_patching(process.as_gap_process(), module.clone());
                self.patched_in_time.insert(ModuleInstance::of(&sighting));
                outcomes.extend(patch_module(site, &search).map(|result| (sighting, result)));
            }
        }
        for (sighting, result) in outcomes {
            self.conclude(sighting, result, ingest);
        }
    }

    /// Reports each allocator that goes unseen, and patches those that can still be. With `at_end`, none
    /// gets more time.
    pub fn review(&mut self, at_end: bool, ingest: &mut Ingest) {
        self.take_sightings(ingest.recording_mut().modules_mut());
        if at_end {
            ingest.recording().modules().await_background();
        }
        for case in std::mem::take(&mut self.open_cases) {
            let results = self.results[&case.sighting.module.key].clone();
            let Some(search_result) = results.found() else {
                // The search is still running.
                self.open_cases.push(case);
                continue;
            };
            let Some(found) = search_result else { continue };
            if self.is_seen(&case, found, ingest) {
                continue;
            }
            if case.is_due || at_end {
                self.report_gap(case, found, at_end, ingest);
            } else {
                self.open_cases.push(OpenCase { is_due: true, ..case });
            }
        }
        let is_open = |id| self.open_cases.iter().any(|case| case.sighting.process.id == id);
        let is_running = |id: Option<_>| id.and_then(|id| ingest.processes().get(id)).is_some();
        self.patched_in_time.retain(|module| is_running(module.process) || is_open(module.process));
    }

    /// Whether the allocator's calls are being recorded: by a patch, by a hook, or by `memrec::Recorded`.
    fn is_seen(&self, case: &OpenCase, found: &FoundAllocator, ingest: &Ingest) -> bool {
        let Sighting { module, is_library_at_start, is_inherited, .. } = &case.sighting;
        let is_patched = self.patched_in_time.contains(&ModuleInstance::of(&case.sighting))
            || *is_inherited && self.patched_anywhere.contains(&(module.key, module.bias));
        let is_hooked = found.is_shared && *is_library_at_start;
        let is_wrapped = ingest.recording().modules().is_wrapped(module.key);
        is_wrapped || (case.failure.is_none() && (is_patched || is_hooked))
    }

    /// Notes the gap that an unseen allocator leaves. One that was merely found late is patched from here on.
    fn report_gap(&mut self, case: OpenCase, found: &FoundAllocator, at_end: bool, ingest: &mut Ingest) {
        let Sighting { process, module, .. } = case.sighting;
        let table = ingest.recording().modules();
        let why = case.failure.unwrap_or_else(|| match &found.plan {
            Err(why) => why.clone(),
            Ok(_) if !self.may_patch => WhyUnseen::PatchingOff,
            Ok(_) => WhyUnseen::FoundLate,
        });
        let running = process.id.and_then(|id| ingest.processes().get(id));
        let is_rust_program = found.is_rust && !table.has_name(module.key, "lib");
        if why == WhyUnseen::FoundLate
            && !at_end
            && let Some(running) = running
            && self.can_patch(running, table)
        {
            let site = site_of(running, &module);
            let search = self.search(module.key, table);
            table.in_background(move || drop(patch_module(site, &search)));
        }
        let module = table.path(module.key).to_string_lossy().into_owned();
        let cause = GapCause::UnseenAllocator { module, allocator: found.allocator, why, is_rust_program };
        ingest.recording_mut().gap(process.with(cause));
    }
}

/// Turns a range of addresses in a module's file into the addresses at which it is loaded.
fn loaded_range(in_file: &Range<u64>, module: &LoadedModule) -> Range<u64> {
    in_file.start + module.bias..in_file.end + module.bias
}

fn site_of(process: &RecordedProcess, module: &LoadedModule) -> PatchSite {
    PatchSite { pid: process.pid(), bias: module.bias, thread_state: process.state().thread_state() }
}

/// Searches the symbols on another thread, and returns the search when that is done. After [`LONGEST_SEARCH`] it
/// returns `None`, and the thread goes on by itself.
fn search_in_time(search: AllocatorSearch) -> Option<AllocatorSearch> {
    let (sender, finished) = mpsc::channel();
    let work = move || {
        search.by_symbols();
        sender.send(search).ok();
    };
    start_thread("search", work).ok()?;
    finished.recv_timeout(LONGEST_SEARCH).ok()
}

/// Patches the allocator that the module's symbols show. Returns `None` if they show none.
fn patch_module(site: PatchSite, search: &AllocatorSearch) -> Option<PatchResult> {
    let result = match &search.by_symbols()?.plan {
        Ok(plan) => match patch::apply(site, &plan.patches) {
            Ok(()) => Ok(plan.clone()),
            Err(error) => Err(WhyUnseen::Refused { reason: format!("{error:#}") }),
        },
        Err(why) => Err(why.clone()),
    };
    Some(result)
}
