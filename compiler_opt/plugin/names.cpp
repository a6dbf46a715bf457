#include "names.h"

namespace compiler_opt {
using namespace llvm;

std::string unescaped(StringRef Part) {
  Part = Part.drop_front(Part.starts_with("_$"));
  std::string Text;
  while (!Part.empty()) {
    const auto [Plain, Rest] = Part.split('$');
    const auto [Code, Later] = Rest.split('$');
    uint8_t Letter = StringSwitch<uint8_t>(Code)
                         .Case("LT", '<')
                         .Case("GT", '>')
                         .Case("LP", '(')
                         .Case("RP", ')')
                         .Case("RF", '&')
                         .Case("BP", '*')
                         .Case("C", ',')
                         .Default('?');
    if (Code.size() == 3 && Code[0] == 'u' && Code[1] < '8')
      Code.drop_front().getAsInteger(16, Letter);
    Text += Plain.str() + std::string(!Code.empty(), static_cast<char>(Letter));
    Part = Later;
  }
  return Text;
}

std::string rustName(StringRef Symbol) {
  std::string Path;
  if (Symbol.starts_with("_R")) {
    if (char *Demangled = rustDemangle(Symbol.split('.').first)) {
      Path = Demangled;
      std::free(Demangled);
    }
  } else if (Symbol.consume_front("_ZN") && Symbol.contains("17h")) {
    SmallVector<StringRef, 8> Parts;
    for (size_t Size = 0; !Symbol.consumeInteger(10, Size); Symbol = Symbol.substr(Size))
      Parts.push_back(Symbol.take_front(Size));
    const StringRef Hash = Parts.size() > 1 ? Parts.pop_back_val() : "";
    if (Symbol.split('.').first == "E" && Hash.size() == 17 && Hash[0] == 'h' &&
        all_of(Hash.drop_front(), isHexDigit))
      Path = join(map_range(Parts, unescaped), "::");
  }
  std::replace(Path.begin(), Path.end(), '.', ':');
  std::replace(Path.begin(), Path.end(), ' ', '_');
  return Path;
}

std::string baseName(const GlobalValue &Named) {
  const std::string Path = rustName(Named.getName());
  return Path.empty() ? Named.getName().ltrim('\1').split('.').first.str() : Path;
}

std::string asWord(StringRef Symbol) {
  std::string Word = Symbol.split(".llvm.").first.ltrim('\1').str();
  for (char &Letter : Word)
    Letter = static_cast<unsigned char>(Letter) <= ' ' ? '?' : Letter;
  return Word.empty() ? "-" : Word;
}

} // namespace compiler_opt
