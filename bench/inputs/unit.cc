// A unit with much debug information and only local symbols, so that a program can have many copies of it.
#include <map>
#include <regex>
#include <string>

__attribute__((used)) static int count_words(const std::string &text)
{
    std::map<std::string, int> counts;
    std::regex word("\\w+");
    for (std::sregex_iterator match(text.begin(), text.end(), word), end; match != end; ++match)
        counts[match->str()]++;
    return counts.size();
}
