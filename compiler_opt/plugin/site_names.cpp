#include "site_names.h"

namespace compiler_opt {
using namespace llvm;

void SiteNames::read(const Module &M, StringRef Pins, Record &Log) {
  nameRustFunctions(M, Lasting);
  if (Facts.FullLTO && Facts.AtLink)
    nameNamesakes(M, Pins, Lasting);
  for (const auto &Each : Lasting)
    Log.noteAlways("symbol", Each.second + " " + Each.first());
}

std::string SiteNames::place(const Function &F) const {
  if (Facts.IsTrial)
    return snapshot::placeOf(F).str();
  const bool Local = F.hasLocalLinkage() && !Facts.AtLink;
  const StringRef File = Local ? sys::path::filename(F.getParent()->getSourceFileName()) : "-";
  return word(F.getName()) + ' ' + word(File) + (Facts.AtLink ? " link" : " compile");
}

StringRef SiteNames::next(const Function &F, StringRef Verb, StringRef Object, unsigned Nth) {
  Name = place(F) + ' ' + Verb.str() + ' ' + word(Object) + ' ';
  Name += utostr(Nth ? Nth : ++Meetings[Name]);
  assert(count(Name, ' ') == 5 && "a site has six words");
  return Name;
}

std::string SiteNames::word(StringRef Symbol) const {
  const auto Found = Lasting.find(Symbol);
  return asWord(Found == Lasting.end() ? Symbol : Found->second);
}

} // namespace compiler_opt
