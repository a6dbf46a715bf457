// Names a decision, and makes it: by its pin, else by the network, else as LLVM would. It
// also says which decisions the constraints leave open.
#pragma once

#include "advice.h"
#include "allocation_order.h"
#include "lasting_names.h"
#include "options.h"
#include "ordering.h"
#include "pins.h"
#include "policy_file.h"
#include "protection.h"
#include "record.h"
#include "rust.h"
#include "scope.h"
#include "snapshot.h"
#include "summary.h"
#include "targets.h"
#include "twins.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Triple.h"

namespace compiler_opt {

// One decision. Its site is "FUNCTION FILE PHASE VERB OBJECT N", as llvm/sites.py reads it.
struct Question {
  StringRef Verb, Object;           // The object is a callee or a pass.
  unsigned Nth = 0;                 // With 0, the sites of this name are counted.
  std::optional<Feature> Flag = {}; // Of a pass or an extra. The network needs an input for it.
  bool NeedsPin = false;            // Without a pin, it is left to LLVM and is not recorded.
  uint32_t Actions = 2; // A pin can give any of them. The network chooses between 0 and 1.
  std::optional<bool> ByThreshold = {}; // The answer of a program-wide inline threshold.
};

class Decider {
public:
  bool AtLink = true;
  // A pass is yet to load or to instrument for a profile. Until then nobody knows which functions
  // are hot, and a changed control flow graph would no longer match the profile.
  bool AwaitsProfile = false;
  int64_t ModuleSize = 0; // Instructions, before any pass.
  Record Log;
  Twins Alike; // Under LTO alone.
  OrdersByFunction ChosenOrders;

  explicit Decider(const std::string &Stem)
      : Stem(Stem), Policy(Stem + ".policy"), Protect(Policy.Given, Log), Order(Policy.Given, Log) {
  }

  void begin(Module &M) {
    if (!Policy.Fault.empty())
      M.getContext().emitError(Stem + ".policy " + Policy.Fault +
                               "; make it again with `compiler-opt bundle`");
    else if (Policy.Records && !Log.open(Stem, Policy.TakesNotes))
      M.getContext().emitError("cannot write a record beside " + Stem + "; free some disk space");
    advice::removeReminder(M);
    Target = Triple(M.getTargetTriple());
    Family = targetFamily(Target);
    if (isTrial())
      return beginTrial(M);
    findScope(M);
    for (const Function &F : M) {
      int32_t Size = 0;
      for (const BasicBlock &Block : F)
        Size += static_cast<int32_t>(Block.sizeWithoutDebug());
      if (Size)
        First[F.getName()] = {Size, static_cast<int32_t>(count_if(F.uses(), directCall))};
      ModuleSize += Size;
    }
    // Clang marks a module that is for LTO before its first pass, and the link keeps the marks.
    // Rustc leaves no mark, but full LTO's merged module always has the same name.
    const bool IsMerged = M.getModuleIdentifier() == "ld-temp.o";
    FullLTO = M.getModuleFlag("ThinLTO") || IsMerged;
    ThinLTO = !FullLTO && M.getModuleFlag("EnableSplitLTOUnit") != nullptr;
    if ((FullLTO || ThinLTO) && (Policy.Records || knows(callee_twins)))
      Alike.find(M);
    nameRustFunctions(M, Lasting);
    if (FullLTO && AtLink)
      nameNamesakes(M, Policy.Pins, Lasting);
    for (const auto &Each : Lasting)
      Log.noteAlways("symbol", Each.second + " " + Each.first());
    AwaitsProfile &= !AtLink;
    findProtected(M);
    if (!Policy.Fault.empty() || !IsInScope)
      return;
    Order.find(M, AtLink);
    markMeasured(M);
    readOptions(!AtLink || IsMerged);
    for (Function &F : M)
      if (!Chosen.empty() && !F.isDeclaration() && isFree(F))
        noteChange(F);
    if (Policy.FollowsRules && isRustForSize(M))
      markPrebuiltRust(M);
    IsForSize = any_of(M, [](const Function &F) { return F.hasOptSize(); });
    if (Policy.Advises && (!AtLink || FullLTO))
      advice::checkLevel(M, Stem);
  }

  // It is called after the optimiser. A fat LTO object comes here again, for its native code.
  void remindOfLink(Module &M) const {
    if (Policy.Advises && IsForSize && !advice::removeReminder(M))
      advice::addReminder(M);
  }

  // It is called after the optimiser, before a link. A policy that makes no move has no use for the
  // marks that it left on functions, and they would change the hash in ThinLTO's symbols.
  void removeUnusedMarks(Module &M) const {
    if (Policy.Net || !Policy.Pins.empty() || !Chosen.empty())
      return;
    for (Function &F : M)
      for (const Attribute Each : F.getAttributes().getFnAttrs())
        if (Each.isStringAttribute() && Each.getKindAsString().starts_with("compiler-opt-"))
          F.removeFnAttr(Each.getKindAsString());
  }

  // Whether only the code generator runs, on a snapshot.
  bool isTrial() const { return !Policy.Generated.empty(); }

  // It is called after the optimiser, unless a link is still to come.
  void saveSnapshot(Module &M) const {
    if (!Policy.SavesSnapshot || !IsInScope)
      return;
    std::error_code Failure;
    raw_fd_ostream File(Log.snapshotPath(), Failure);
    snapshot::write(M, File, [this](const Function &F) -> std::optional<snapshot::Origin> {
      if (F.isDeclarationForLinker() || !steers(F))
        return std::nullopt;
      return {{place(F), First.lookup(F.getName()).Size, isFree(F), ThinLTO, FullLTO}};
    });
  }

  // It is called before each pass over the whole module.
  void lookForProfile(Module &M) {
    if (AwaitsProfile && M.getProfileSummary(false)) {
      AwaitsProfile = false;
      findProtected(M);
    }
  }

  // Code that is not compiled for size is left to LLVM.
  bool steers(const Function &F) const {
    if (isTrial())
      return snapshot::hasOrigin(F);
    return Policy.Fault.empty() && IsInScope && F.hasOptSize() && !F.hasOptNone() &&
           !AwaitsProfile && !Protection::coversBody(F) && isMeasured(F);
  }

  bool steersCall(const Function &Caller, const Function &Callee) const {
    return !Protection::coversCallsTo(Callee) && !Order.covers(Caller, Callee);
  }

  // Whether the network and the options apply to it. A pin applies in any steered function.
  bool isFree(const Function &F) const {
    if (isTrial())
      return snapshot::originOf(F).IsFree;
    return steers(F) &&
           (Policy.Given.Unsteered.empty() || !Policy.Given.Unsteered.contains(baseName(F)));
  }

  // It is called before each pass, with the function that the pass runs on, if there is just one.
  void enter(const Function *F) {
    if (Chosen.maySetAny())
      Chosen.enter(F, F && isFree(*F));
  }

  // Decides the options of options.def that are asked about before this pass. `Body` describes F.
  void chooseOptions(Function &F, Feature Pass, const Features &Body) {
    Chosen.choose(F, Pass, [&](const FunctionOption &Option) {
      Features Row = Body;
      Row[Option.Flag] = 1;
      return decide(F, {"add", Option.Name, 1, Option.Flag}, Row) != 0;
    });
  }

  void chooseOrder(Function &F, Features Row) {
    if (Orders.empty())
      return;
    Row[pass_add_allocation_order] = 1;
    const auto Actions = static_cast<uint32_t>(1 + Orders.size());
    const Question Asked{"add", "allocation_order", 1, pass_add_allocation_order, false, Actions};
    if (const uint32_t Action = decide(F, Asked, Row))
      ChosenOrders[F.getName()] = Orders[Action - 1];
  }

  bool mayOrderRanges() const { return !Orders.empty(); }

  bool skipsEverywhere(const Function &F, Feature Pass) const {
    return Chosen.isEverywhere(Pass) && isFree(F);
  }

  bool recordsFrames() const { return Policy.TakesNotes || Policy.OmitsSkips || isTrial(); }

  bool mayGrowStack() const { return Policy.Given.MayGrowStack; }

  bool isBareMetal() const { return compiler_opt::isBareMetal(Target); }

  // It is told of every call that is inlined, whoever decided it.
  void noteInlining(Function &Caller, const Function &Callee) {
    Log.note("inlined", baseName(Callee) + " " + baseName(Caller));
    Protect.noteInlining(Caller, Callee);
    Order.noteInlining(Caller, Callee);
    if (Changed.contains(Callee.getName()))
      noteChange(Caller);
  }

  std::optional<double> setting(StringRef Name) const { return Chosen.get(Name); }

  // Whether an extra's answer could be yes, or is recorded. Else the question is spared.
  bool mayAdd(Feature Extra) const {
    return Policy.Records || !Policy.Pins.empty() || knows(Extra) || Chosen.isEverywhere(Extra);
  }

  bool isBeforeLink() const { return (ThinLTO || FullLTO) && !AtLink; }

  bool isBeforeThinLink() const { return ThinLTO && !AtLink; }

  const Triple &target() const { return Target; }

  bool knows(Feature Which) const { return Policy.Known[Which]; }

  // Returns the action, which is below `Asked.Actions`.
  uint32_t decide(Function &F, const Question &Asked, Features &Row) {
    Row[at_link] = AtLink;
    Row[thin_lto] = ThinLTO;
    Row[full_lto] = FullLTO;
    Row[min_size] = F.hasMinSize();
    Row[is_x86] = Target.isX86();
    Row[is_arm] = Target.isARM() || Target.isThumb();
    Row[is_thumb1] = Family == "thumb1";
    Row[is_aarch64] = Target.isAArch64();
    Row[is_riscv] = Target.isRISCV();
    const FirstCounts Caller = First.lookup(F.getName());
    const FirstCounts Callee = Row[is_pass] ? FirstCounts() : First.lookup(Asked.Object);
    Row[caller_first_size] = Caller.Size;
    Row[callee_first_size] = Callee.Size;
    Row[callee_first_calls] = Callee.Calls;
    const bool NeedsName = Policy.Records || Policy.Seed || !Policy.Pins.empty();
    const StringRef Site = NeedsName ? name(F, Asked.Verb, Asked.Object, Asked.Nth) : "";
    const std::optional<Pin> Own = findPin(Policy.Pins, Site);
    const std::optional<Pin> Found = Own || Row[is_pass] ? Own : pinOfEveryCall(Site);
    const bool Pinned =
        Found && Found->Action < Asked.Actions && Found->fits(Own ? Caller : Callee);
    const auto Theirs = static_cast<uint32_t>(Row[llvm_choice]);
    if (Asked.NeedsPin && !Pinned)
      return Theirs;
    // A record says whether each pin is needed, so it takes the policy's own choice even there.
    const uint32_t Unpinned =
        Asked.NeedsPin || (Pinned && !Policy.Records) ? Theirs : withoutPin(F, Asked, Row, Site);
    const uint32_t Action = Pinned ? Found->Action : Unpinned;
    if (Action != Theirs)
      noteChange(F);
    if (Pinned || !(Policy.OmitsSkips && Row[is_pass]))
      Log.add(Site, Row, Action, Pinned, Action != Unpinned);
    return Action;
  }

private:
  // A compile puts it on each function of a source that was measured, for the LTO link to see.
  static constexpr StringLiteral MeasuredMark = "compiler-opt-measured";

  void beginTrial(Module &M) {
    snapshot::select(M, Policy.Generated);
    for (const Function &F : make_filter_range(M, snapshot::hasOrigin)) {
      const snapshot::Origin Known = snapshot::originOf(F);
      First[F.getName()].Size = Known.FirstSize;
      AtLink = StringRef(Known.Place).ends_with(" link");
      ThinLTO = Known.ThinLTO;
      FullLTO = Known.FullLTO;
    }
    readOptions(!AtLink || FullLTO);
  }

  void readOptions(bool IsAlone) {
    Chosen.read(Policy.GivenOptions, AtLink, IsAlone, Family);
    // Another advisor, such as the channel's, keeps its place.
    const cl::Option *Advisor =
        cl::getRegisteredOptions().lookup("regalloc-enable-priority-advisor");
    if (Advisor && Advisor->getNumOccurrences())
      return;
    Orders = ordersFor(Family);
    // The benchmark that learns the orders tries its weights in place of the first order.
    if (setting("order_weight_0") && COMPILER_OPT_ORDERS_RANGES) {
      Orders.resize(1);
      for (auto &&[Index, Weight] : enumerate(Orders[0]))
        Weight = setting("order_weight_" + utostr(Index)).value_or(0);
    }
  }

  void markMeasured(Module &M) const {
    const bool MarksAll = isBeforeLink() && Policy.Given.IsChecked;
    for (Function &F : M)
      if (!F.isDeclaration() &&
          (MarksAll || (!isMeasured(F) && Policy.Given.Hosts.contains(baseName(F)))))
        F.addFnAttr(MeasuredMark);
  }

  bool isMeasured(const Function &F) const { return !NeedsMark || F.hasFnAttribute(MeasuredMark); }

  uint32_t withoutPin(const Function &F, const Question &Asked, const Features &Row,
                      StringRef Site) {
    const bool IsFree = isFree(F);
    if (IsFree && Asked.Flag && Chosen.isEverywhere(*Asked.Flag))
      return 1;
    if (IsFree && Asked.ByThreshold)
      return *Asked.ByThreshold;
    if (IsFree && Policy.Net && (!Asked.Flag || knows(*Asked.Flag)))
      return Policy.Net->logOdds(Row) + (Row[is_pass] ? 0 : setting("inline_odds").value_or(0)) >
             threshold(Site);
    return Row[llvm_choice] || (Policy.FollowsRules && Row[names_own_symbol] && !Row[is_wrapper]);
  }

  void findScope(const Module &M) {
    if (Policy.Given.NeedsFitting && isBareMetal()) {
      IsInScope = false;
      if (Policy.Advises)
        advice::askForFitting(M, Stem, "on bare metal");
      return;
    }
    NeedsMark = AtLink && Policy.Given.IsChecked &&
                any_of(Policy.Given.Sources.keys(),
                       [](StringRef Each) { return Each.starts_with("compile"); });
    if (!Policy.TakesNotes && Policy.Given.Sources.empty())
      return;
    const Signature Own(M, AtLink);
    const auto IsSized = [](const Function &F) { return F.hasOptSize() && !F.isDeclaration(); };
    const bool MayBeTuned = AtLink || any_of(M, IsSized);
    if (MayBeTuned)
      Log.note("source", Own.text());
    for (const Function &F : M)
      if (!F.isDeclaration() && !AtLink)
        Log.note("defines", asWord(F.getName()));
    const auto Matches = [&](StringRef Other) { return Own.matches(Other); };
    IsInScope = Policy.Given.Sources.empty() || any_of(Policy.Given.Sources.keys(), Matches);
    if (MayBeTuned && !IsInScope)
      Log.note("outside", Own.text());
  }

  void markPrebuiltRust(Module &M) const {
    for (Function &F : M)
      if (isPrebuiltRust(F) && !Protection::coversBody(F) && isMeasured(F) &&
          !Policy.Given.Unsteered.contains(baseName(F))) {
        F.addFnAttr(Attribute::OptimizeForSize);
        F.addFnAttr(Attribute::MinSize);
      }
  }

  void findProtected(Module &M) {
    if (!IsInScope)
      return;
    Protect.find(M);
    // The outliner's choices in a function depend on all the module's others. So only a plain
    // module is sure to give plain instructions to a protected function that no fitting has seen.
    if (Protect.hasNewFunction() && !FullLTO && !Target.isX86()) {
      IsInScope = false;
      Log.note("outside", Signature(M, AtLink).text());
      if (Policy.Advises)
        advice::askForFitting(M, Stem, "in a file with a newly protected function");
      return;
    }
    // Under full LTO it would cost too much to keep the outliner from every changed function, as
    // `noteChange` does. So it is kept from the protected ones, which then gain no call either.
    const bool Shields = FullLTO && AtLink && Protect.isExposedToOutliner() && Policy.Net;
    for (Function &F : M)
      if ((Shields && Protection::coversBody(F)) || Policy.Given.NotOutlined.contains(baseName(F)))
        F.addFnAttr("nooutline");
  }

  // The machine outliner could find a changed function's new instructions in a protected function
  // too, and replace them there with a call. A check of the link would show that; without one,
  // the outliner is kept from the changed function.
  void noteChange(Function &F) {
    if (!FullLTO && Protect.isExposedToOutliner()) {
      Changed.insert(F.getName());
      F.addFnAttr("nooutline");
    }
  }

  // Its site is "* * PHASE inline CALLEE *".
  std::optional<Pin> pinOfEveryCall(StringRef Site) const {
    if (Policy.Pins.empty())
      return std::nullopt;
    const StringRef Middle = Site.split(' ').second.split(' ').second.rsplit(' ').first;
    return findPin(Policy.Pins, ("* * " + Middle + " *").str());
  }

  // Logistic noise makes the comparison a sample. It depends on the site alone, not on threads.
  double threshold(StringRef Site) const {
    if (!Policy.Seed)
      return 0;
    const uint64_t Bits = xxh3_64bits((Twine(Policy.Seed) + Site).str());
    const double Uniform = (static_cast<double>(Bits >> 12) + 0.5) * 0x1p-52;
    return exact::log(Uniform / (1 - Uniform));
  }

  // The first three words of the function's sites.
  std::string place(const Function &F) const {
    if (isTrial())
      return snapshot::placeOf(F).str();
    const bool Local = F.hasLocalLinkage() && !AtLink;
    const StringRef File = Local ? sys::path::filename(F.getParent()->getSourceFileName()) : "-";
    return word(F.getName()) + ' ' + word(File) + (AtLink ? " link" : " compile");
  }

  StringRef name(const Function &F, StringRef Verb, StringRef Object, unsigned Nth) {
    Name = place(F) + ' ' + Verb.str() + ' ' + word(Object) + ' ';
    Name += utostr(Nth ? Nth : ++Meetings[Name]);
    return Name;
  }

  std::string word(StringRef Symbol) const {
    const auto Found = Lasting.find(Symbol);
    return asWord(Found == Lasting.end() ? Symbol : Found->second);
  }

  std::string Stem, Name;
  LastingNames Lasting;
  PolicyFile Policy;
  Protection Protect;
  Ordering Order;
  Options Chosen;
  StringSet<> Changed;
  Triple Target;
  StringRef Family;
  SmallVector<OrderWeights, 8> Orders;
  bool IsInScope = true, NeedsMark = false, IsForSize = false, ThinLTO = false, FullLTO = false;
  StringMap<FirstCounts> First;
  StringMap<unsigned> Meetings;
};

} // namespace compiler_opt
