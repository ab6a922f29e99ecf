//! Has each process's linked-in allocators patched, and reports those that it could not, or not in time.
//!
//! An agent holds its process back when it sees a module that may well have an allocator, before that
//! module's code runs. Every other module is searched while the program runs on.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::Plan;
use super::search::{AllocatorSearch, Found, SearchResults};
use crate::format::{Allocator, GapCause, ProcessId, WhyUnseen};
use crate::module_kind::ModuleKind;
use crate::process::Pid;
use crate::process::attach;
use crate::process::patch::{self, Site};
use crate::record::ingest::{Ingest, RecordedProcess, WaitingThread};
use crate::record::limits::start_thread;
use crate::record::modules::{LoadedModule, ModuleKey, ModuleTable, Sighting};
use crate::wire::patching::PatchRequest;

/// The longest that a program waits for the search of one module. If that goes on to find an allocator, it is
/// patched late, and that is a gap.
const LONGEST_SEARCH: Duration = Duration::from_secs(3);

type PatchResult = Result<Arc<Plan>, WhyUnseen>;

/// What a patching thread tells the recorder's loop.
pub struct PatchOutcome {
    sighting: Sighting,
    /// `None` if nothing to patch was found in the time.
    result: Option<PatchResult>,
    waiting: WaitingThread,
}

/// A module in a process, of which it is not yet known whether it leaves a gap.
struct OpenCase {
    sighting: Sighting,
    failure: Option<WhyUnseen>,
    /// Its agent has had a review's time to ask for a patch, or to say that the allocator is wrapped.
    is_due: bool,
}

pub struct AllocatorWatch {
    may_patch: bool,
    report: Arc<dyn Fn(PatchOutcome) + Send + Sync>,
    results: FxHashMap<ModuleKey, Arc<SearchResults>>,
    cases: Vec<OpenCase>,
    /// With their biases, the modules whose patching began before their code ran, or as an attach did.
    in_time: FxHashSet<(Option<ProcessId>, ModuleKey, u64)>,
    /// With their biases, the modules that were patched in time in any process, and so are in its forks.
    patched: FxHashSet<(ModuleKey, u64)>,
}

impl AllocatorWatch {
    /// `report` carries an outcome to the recorder's loop, which must pass it to [`Self::follow`].
    pub fn new(may_patch: bool, report: impl Fn(PatchOutcome) + Send + Sync + 'static) -> Self {
        let (results, cases, in_time, patched) = Default::default();
        Self { may_patch, report: Arc::new(report), results, cases, in_time, patched }
    }

    fn search(&mut self, key: ModuleKey, table: &ModuleTable) -> AllocatorSearch {
        let (module, file) = table.contents(key);
        AllocatorSearch::new(module.clone(), file, self.results.entry(key).or_default().clone())
    }

    /// Has the modules searched that processes have been seen to load.
    pub fn take_sightings(&mut self, table: &mut ModuleTable) {
        for sighting in table.take_sightings() {
            let search = self.search(sighting.module.key, table);
            if self.results[&sighting.module.key].found().is_none() {
                table.in_background(move || _ = search.finish());
            }
            self.cases.push(OpenCase { sighting, failure: None, is_due: false });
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

    fn start_patching(
        &mut self,
        waiting: WaitingThread,
        request: PatchRequest,
        ingest: &mut Ingest,
    ) -> Option<()> {
        let (process, recording) = ingest.process_mut(waiting.process)?;
        let table = recording.modules_mut();
        let module =
            table.survey(process.pid()).into_iter().find(|it| it.range.contains(&request.address))?;
        let sighting = Sighting::for_patching(process.as_gap_process(), module);
        let (site, search) = (site(process, &sighting.module), self.search(sighting.module.key, table));
        let (place, report, again) = (place(&sighting), self.report.clone(), sighting.clone());
        let work = move || {
            let is_worth_a_wait = request.is_likely || search.is_worth_a_wait();
            let searched = if is_worth_a_wait { search_in_time(search) } else { None };
            let result = searched.and_then(|search| patch_module(site, &search));
            report(PatchOutcome { sighting, result, waiting })
        };
        if self.can_patch(process, table) && start_thread("patch", work).is_ok() {
            self.in_time.insert(place);
            return Some(());
        }
        table.note_sighting(again);
        None
    }

    pub fn follow(&mut self, PatchOutcome { sighting, result, waiting }: PatchOutcome, ingest: &mut Ingest) {
        match result {
            Some(result) => self.conclude(sighting, result, ingest),
            // The whole search may still find an allocator, and it may be unloaded before the next survey.
            None => {
                self.in_time.remove(&place(&sighting));
                ingest.recording_mut().modules_mut().note_sighting(sighting);
            }
        }
        ingest.processes().answer(waiting, true);
    }

    fn conclude(&mut self, sighting: Sighting, result: PatchResult, ingest: &mut Ingest) {
        let LoadedModule { key, bias, .. } = sighting.module;
        let failure = match result {
            Ok(plan) if !plan.is_inlined => {
                self.patched.insert((key, bias));
                return ingest.recording_mut().modules_mut().note_allocator_code(key, plan.code.clone());
            }
            Ok(_) => {
                if let Some((process, _)) = sighting.process.id.and_then(|id| ingest.process_mut(id)) {
                    process.state_mut().note_missed_allocations();
                }
                WhyUnseen::Inlined
            }
            Err(failure) => failure,
        };
        let (table, search) = (ingest.recording().modules(), self.search(key, ingest.recording().modules()));
        table.in_background(move || _ = search.finish());
        self.cases.push(OpenCase { sighting, failure: Some(failure), is_due: false });
    }

    /// Searches a process's modules before it is entered, while it has no events to wait with. Returns where
    /// the code of the well-known allocators is. A homemade one may reach any code through a pointer.
    pub fn prepare_attach(&mut self, pid: Pid, table: &mut ModuleTable) -> Vec<Range<u64>> {
        let mut code = Vec::new();
        for module in table.survey(pid) {
            let (search, is_libc) = (self.search(module.key, table), table.is_libc(module.key));
            let found = if is_libc { None } else { search.by_symbols() };
            if is_libc || found.is_some_and(|found| found.is_shared) {
                search.patches_for_stored_pointers();
            }
            let is_homemade =
                |found: &&Found| [Allocator::OwnMalloc, Allocator::OwnOperatorNew].contains(&found.allocator);
            let plans = found.filter(|found| !is_homemade(found)).into_iter().flat_map(|found| &found.plan);
            code.extend(
                plans.flat_map(|plan| &plan.code).map(|it| it.start + module.bias..it.end + module.bias),
            );
        }
        code
    }

    /// Whether the modules that have been searched so far have no allocator but those that a census can count.
    pub fn have_censuses(&self) -> bool {
        let mut found = self.results.values().filter_map(|results| results.found_by_symbols());
        found.all(|found| matches!(found.allocator, Allocator::Jemalloc | Allocator::Mimalloc))
    }

    /// Makes what a process had loaded before it was entered visible.
    pub fn complete_attach(&mut self, id: ProcessId, ingest: &mut Ingest) {
        let Some((process, recording)) = ingest.process_mut(id) else { return };
        let (table, code) = (recording.modules_mut(), process.state().code());
        let (can_patch, mut outcomes) = (self.can_patch(process, table), Vec::new());
        for module in code.modules() {
            let (site, search) = (site(process, module), self.search(module.key, table));
            let data = search.data_if_client().map(|data| data.start + module.bias..data.end + module.bias);
            if data.is_some_and(|data| attach::activate_recorded(site.pid, data)) {
                table.note_wrapped_allocator(module.key);
            }
            let is_executable = code.is_executable(module, table);
            if !can_patch {
                continue;
            } else if table.kind(module.key) == ModuleKind::Loader {
                // Without it, an allocator that is loaded later is found late, and that is reported.
                patch::apply(site, search.patch_for_loading().as_slice()).ok();
            } else if module.range.contains(&code.allocator()) && !is_executable {
                patch::apply(site, search.patches_for_stored_pointers()).ok();
            } else if !table.is_libc(module.key)
                && search.by_symbols().is_some_and(|found| is_executable || !found.is_shared)
            {
                let sighting = Sighting::for_patching(process.as_gap_process(), module.clone());
                self.in_time.insert(place(&sighting));
                outcomes.extend(patch_module(site, &search).map(|result| (sighting, result)));
            }
        }
        outcomes.into_iter().for_each(|(sighting, result)| self.conclude(sighting, result, ingest));
    }

    /// Reports each allocator that goes unseen, and patches those that can still be. With `at_end`, none
    /// gets more time.
    pub fn review(&mut self, at_end: bool, ingest: &mut Ingest) {
        self.take_sightings(ingest.recording_mut().modules_mut());
        if at_end {
            ingest.recording().modules().await_background();
        }
        for case in std::mem::take(&mut self.cases) {
            let results = self.results[&case.sighting.module.key].clone();
            match results.found().map(|found| found.filter(|found| !self.is_seen(&case, found, ingest))) {
                Some(None) => {}
                Some(Some(found)) if case.is_due || at_end => self.report_gap(case, found, at_end, ingest),
                searched => self.cases.push(OpenCase { is_due: searched.is_some(), ..case }),
            }
        }
        let is_open = |id| self.cases.iter().any(|case| case.sighting.process.id == id);
        let is_running = |id: Option<_>| id.and_then(|id| ingest.processes().get(id)).is_some();
        self.in_time.retain(|&(id, ..)| is_running(id) || is_open(id));
    }

    fn is_seen(&self, case: &OpenCase, found: &Found, ingest: &Ingest) -> bool {
        let Sighting { module, is_library_at_start, is_inherited, .. } = &case.sighting;
        let is_patched = self.in_time.contains(&place(&case.sighting))
            || *is_inherited && self.patched.contains(&(module.key, module.bias));
        let is_hooked = found.is_shared && *is_library_at_start;
        case.failure.is_none() && (is_patched || is_hooked)
            || ingest.recording().modules().is_wrapped(module.key)
    }

    fn report_gap(&mut self, case: OpenCase, found: &Found, at_end: bool, ingest: &mut Ingest) {
        let (Sighting { process, module, .. }, table) = (case.sighting, ingest.recording().modules());
        let why = case.failure.unwrap_or_else(|| match &found.plan {
            Err(why) => why.clone(),
            Ok(_) if !self.may_patch => WhyUnseen::PatchingOff,
            Ok(_) => WhyUnseen::FoundLate,
        });
        let running = process.id.and_then(|id| ingest.processes().get(id));
        let is_rust_program = found.is_rust && !table.has_name(module.key, "lib");
        if let Some(running) =
            running.filter(|it| why == WhyUnseen::FoundLate && !at_end && self.can_patch(it, table))
        {
            let (site, search) = (site(running, &module), self.search(module.key, table));
            table.in_background(move || drop(patch_module(site, &search)));
        }
        let module = table.path(module.key).to_string_lossy().into_owned();
        let cause = GapCause::UnseenAllocator { module, allocator: found.allocator, why, is_rust_program };
        ingest.recording_mut().gap(process.with(cause));
    }
}

fn place(sighting: &Sighting) -> (Option<ProcessId>, ModuleKey, u64) {
    (sighting.process.id, sighting.module.key, sighting.module.bias)
}

fn site(process: &RecordedProcess, module: &LoadedModule) -> Site {
    Site { pid: process.pid(), bias: module.bias, thread_state: process.state().thread_state() }
}

/// Gives the search back once it has been through the symbols. If that takes too long, it goes on by itself.
fn search_in_time(search: AllocatorSearch) -> Option<AllocatorSearch> {
    let (sender, finished) = mpsc::channel();
    let work = move || {
        search.by_symbols();
        sender.send(search).ok();
    };
    start_thread("search", work).ok()?;
    finished.recv_timeout(LONGEST_SEARCH).ok()
}

/// `None` if the module's symbols show no allocator.
fn patch_module(site: Site, search: &AllocatorSearch) -> Option<PatchResult> {
    Some(search.by_symbols()?.plan.clone().and_then(|plan| match patch::apply(site, &plan.patches) {
        Ok(()) => Ok(plan),
        Err(error) => Err(WhyUnseen::Refused { reason: format!("{error:#}") }),
    }))
}
