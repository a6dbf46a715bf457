-- Calls, tables, sorting, strings, coroutines and garbage. It prints a checksum of each.
local halvings = tonumber(arg[1] or 0) -- Of the work.
local count = 100000 >> halvings

local function fibonacci(n)
  return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2)
end
print(fibonacci(30 - halvings * 3 // 2))

local numbers, state = {}, 1
for i = 1, 2 * count do
  state = state * 48271 % 2147483647
  numbers[i] = state
end
table.sort(numbers, function(a, b) return a > b end)
print(numbers[1], numbers[count])

local words, counts, distinct = {}, {}, 0
for i = 1, count do words[i] = string.format('%x', numbers[i] % 5003) end
for word in table.concat(words, ' '):gsub('a', 'zz'):gmatch('%w+') do
  distinct = distinct + (counts[word] and 0 or 1)
  counts[word] = true
end
print(distinct)

local function tree(depth)
  return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) }
end
local function walk(node)
  coroutine.yield(#node)
  for _, child in ipairs(node) do walk(child) end
end
local edges = 0
for children in coroutine.wrap(function() walk(tree(17 - halvings)) end) do edges = edges + children end
print(edges)
